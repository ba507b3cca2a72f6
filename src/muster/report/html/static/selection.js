// Keeps the ticked nodes for as long as the tab is open, and shows them on every page. Names stay percent-encoded.
const SELECTION_KEY = `selection ${new URL(".", location.href).pathname}`;
const EDITED_KEY = `${SELECTION_KEY} is edited`;
const ticked = new Set();

// A browser may deny storage. Ticks then last as long as the page.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function select(names) {
  ticked.clear();
  for (const name of names) ticked.add(name);
  withStorage((storage) => storage.setItem(SELECTION_KEY, JSON.stringify(names)));
  showSelection();
}

function showSelection() {
  const tray = document.getElementById("selection");
  if (!tray) return;
  const chips = [...ticked].map((name) => {
    const chip = tray.querySelector("template").content.firstElementChild.cloneNode(true);
    chip.querySelector(".name").textContent = chip.title = decodeURIComponent(name);
    chip.querySelector("input").value = name;
    chip.querySelector("button").ariaLabel = `Untick ${chip.title}`;
    return chip;
  });
  tray.querySelector(".chips").replaceChildren(...chips);
  tray.querySelector("b").textContent = `${ticked.size} ticked`;
  settleTicks();
}

function forecastNodes() {
  return [...document.querySelectorAll(".chosen [name=pick]")].map((input) => input.value);
}

function isForecastOfSelection() {
  const names = forecastNodes();
  return names.length > 0 && names.length === ticked.size && names.every((name) => ticked.has(name));
}

// After each live update too, which may bring new boxes. The tray's chips are sent, so the boxes are not.
function settleTicks() {
  for (const box of document.querySelectorAll("[type=checkbox][form=selection]")) {
    box.checked = ticked.has(box.value);
    box.removeAttribute("name");
  }
  for (const dot of document.querySelectorAll(".dots [href]")) {
    dot.classList.toggle("ticked", ticked.has(dot.getAttribute("href").split("=")[1]));
  }
}

function restoreSelection() {
  const stored = withStorage((storage) => JSON.parse(storage.getItem(SELECTION_KEY))) ?? [];
  const wasEdited = withStorage((storage) => storage.getItem(EDITED_KEY));
  withStorage((storage) => storage.removeItem(EDITED_KEY));
  select(wasEdited && forecastNodes().length ? forecastNodes() : stored);
}

// A node that is added to the forecast of the selection, or left out of it, is so for the selection too.
function noteEdit(event) {
  const isEdit = event.type === "submit" ? event.target.matches(".chosen") : event.target.matches(".edits");
  if (isEdit && isForecastOfSelection()) withStorage((storage) => storage.setItem(EDITED_KEY, "yes"));
}

if (document.getElementById("selection")) {
  const without = (name) => [...ticked].filter((other) => other !== name);
  document.addEventListener("change", ({ target }) => {
    if (target.matches("[form=selection]")) select([...without(target.value), ...(target.checked ? [target.value] : [])]);
  });
  document.addEventListener("click", ({ target }) => {
    if (target.matches("#selection .chip button")) select(without(target.parentElement.querySelector("input").value));
  });
  document.addEventListener("reset", (event) => {
    if (event.target.matches("#selection")) select([]);
  });
  document.addEventListener("click", noteEdit);
  document.addEventListener("submit", noteEdit);
  // The back button may bring back a page as it was, with an older selection.
  addEventListener("pageshow", (event) => event.persisted && restoreSelection());
  restoreSelection();
}
