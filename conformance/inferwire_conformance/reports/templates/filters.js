function getSelectedFacets() {
  return [...document.querySelectorAll(".toolbar select")].map((select) => select.value);
}

// data-facets lists "level reach transport" for each finding. One of them must match the selects.
function matchesFacets(element, selected) {
  const matches = (facets) => selected.every((value, i) => !value || value === facets.split(" ")[i]);
  return element.dataset.facets.split(",").some(matches);
}

function matchesSearch(element) {
  const words = document.querySelector("input[type=search]").value.toLowerCase().split(/\s+/);
  return words.every((word) => element.dataset.words.includes(word));
}
