// Copy buttons and keys. Every page works without them.
"use strict";
document.documentElement.classList.add("scripted");

function say(words) {
  document.getElementById("spoken").textContent = words;
}

async function copy(button) {
  const code = button.parentElement.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers give the clipboard only to HTTPS and to localhost.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  say(button.textContent);
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

// Each group of the map is one stop for the Tab key, and arrows move within it.
function settleMap() {
  for (const group of document.querySelectorAll(".dots")) {
    const stop = group.contains(document.activeElement) ? document.activeElement : group.firstElementChild;
    for (const dot of group.querySelectorAll("[href]")) {
      const wanted = dot === stop ? 0 : -1;
      if (dot.tabIndex !== wanted) dot.tabIndex = wanted;
    }
  }
}

function moveInMap(event, group) {
  const dots = [...group.children];
  const columns = getComputedStyle(group).gridTemplateColumns.split(" ").length;
  const at = dots.indexOf(event.target);
  const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - columns, ArrowDown: at + columns };
  const next = dots[{ ...moves, Home: 0, End: dots.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  next.focus();
  settleMap();
}

document.addEventListener("click", (event) => {
  if (event.target.matches(".copy")) copy(event.target);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const search = document.getElementById("q");
  if (event.key === "/" && search && !event.target.matches("input")) {
    event.preventDefault();
    search.focus();
  } else if (event.target.matches(".dots a")) {
    moveInMap(event, event.target.parentElement);
  }
});

// print.css shows what is folded by itself, except in older browsers.
addEventListener("beforeprint", () => {
  if (CSS.supports("selector(::details-content)")) return;
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});

settleMap();
