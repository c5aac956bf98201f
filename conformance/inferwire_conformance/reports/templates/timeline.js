// In a long trace, rows stay in a <template> until their parent is opened, so the page loads quickly.
document.addEventListener("toggle", ({ target }) => {
  const rows = target.querySelector(":scope > template");
  rows?.replaceWith(rows.content);
}, true);

document.querySelector("#only-troubled")?.addEventListener("change", ({ target }) => {
  document.body.classList.toggle("only-troubled", target.checked);
});
