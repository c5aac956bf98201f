const cases = [...document.querySelectorAll(".case")];

function applyFilters() {
  const selected = getSelectedFacets();
  const verdicts = [...document.querySelectorAll(".tile :checked")].map((box) => box.value);
  for (const row of cases) {
    row.hidden = !(matchesSearch(row) && matchesFacets(row, selected) && verdicts.includes(row.dataset.verdict));
  }
  const shown = cases.filter((row) => !row.hidden).length;
  document.querySelector("output").value = `${shown} of ${cases.length}`;
}

function openLinkedCase() {
  document.querySelector(".case:target")?.setAttribute("open", "");
}

addEventListener("input", applyFilters);
addEventListener("hashchange", openLinkedCase);
addEventListener("load", openLinkedCase);
applyFilters();
