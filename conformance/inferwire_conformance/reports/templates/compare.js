const onlyDifferences = document.querySelector(".toolbar input[type=checkbox]");
const dialog = document.querySelector("dialog");

function applyFilters() {
  const selected = getSelectedFacets();
  for (const row of document.querySelectorAll("tr[data-words]")) {
    const isSame = onlyDifferences.checked && !("differs" in row.dataset);
    row.hidden = isSame || !matchesSearch(row) || !matchesFacets(row, selected);
  }
  for (const cell of document.querySelectorAll("td[data-facets]")) {
    cell.classList.toggle("filtered", !matchesFacets(cell, selected));
  }
  const [level, reach, transport] = selected;
  for (const ranking of document.querySelectorAll(".verdicts")) {
    ranking.hidden = ranking.dataset.selection !== `${level} ${transport}`;
  }
  for (const group of document.querySelectorAll("[data-reach]")) {
    group.hidden = reach !== "" && reach !== group.dataset.reach;
    group.open = reach !== "" && reach !== "today";
  }
  for (const table of document.querySelectorAll(".matrix")) {
    const countRows = (selector) => table.querySelectorAll(`tbody ${selector}`).length;
    const text = `Showing ${countRows("tr:not([hidden])")} of ${countRows("tr")}.`;
    document.querySelector(`output[for=${table.id}]`).value = text;
  }
}

function instantiateTemplate(id) {
  const template = document.createElement("template");
  template.innerHTML = document.getElementById(id).textContent;
  const { content } = template;
  for (const slot of content.querySelectorAll("slot")) slot.replaceWith(instantiateTemplate(slot.name));
  return content;
}

async function copyBugReport(button) {
  // Select the text as well, in case the browser denies clipboard access.
  const report = button.nextElementSibling;
  getSelection().selectAllChildren(report);
  try {
    await navigator.clipboard.writeText(report.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: copy it with the keyboard";
  }
}

addEventListener("input", applyFilters);
addEventListener("click", ({ target }) => {
  const button = target.closest("button[value]");
  if (button) {
    dialog.lastElementChild.replaceChildren(instantiateTemplate(button.value));
    dialog.showModal();
    dialog.scrollTop = 0;
  } else if (target.matches(".copy")) {
    copyBugReport(target);
  }
});
applyFilters();
