// Keeps a live page true. Only what differs is changed, so focus, selection, scroll and typing are left alone.
const EVERY_MS = 2000;
const PATIENCE_MS = 10000;
const PAGE_PATIENCE_MS = 120000;
const REST_FOR_EACH_MS = 2;
const LONGEST_REST_MS = 20000;
const THE_READERS_OWN = new Set(["open", "tabindex"]);
const PULSE = new URL("./pulse", location.href);
const UNKNOWN_ICON = "./static/icon-unknown.svg";
const UNHEARD = "muster does not answer";
const SPANS = [["d", 86400], ["h", 3600], ["min", 60]];

const ages = () => [...document.querySelectorAll("[data-age]")];
const readAt = new Map(ages().map(({ dataset }) => [dataset.of, Date.now() - 1000 * dataset.age]));
let restedAt = 0;
let hasFailed = false;

function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const key = node.id || node.dataset.key || node.getAttribute("href") || node.getAttribute("aria-label");
  return `${node.nodeName} ${key ?? node.classList[0] ?? ""}`;
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("[data-keep], [data-age], .copy") || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !THE_READERS_OWN.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const spare = new Map();
  for (const child of old.childNodes) {
    const key = keyOf(child);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  // Moving a node would cost it its focus or selection, so the others are moved around the one that has them.
  const selection = getSelection();
  const held = selection.isCollapsed ? document.activeElement : selection.anchorNode;
  let at = old.firstChild;
  for (const child of wanted) {
    if (child === at || (child.parentNode === old && child.contains(held))) {
      while (at !== child) {
        const overtaken = at;
        at = at.nextSibling;
        overtaken.remove();
      }
      at = child.nextSibling;
    } else {
      old.insertBefore(child, at);
    }
  }
}

async function refresh() {
  const reply = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(PAGE_PATIENCE_MS) });
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!fresh.getElementById("alerts")) throw new Error("The reply is not a page of muster's.");
  const focused = document.activeElement;
  morph(document.body, fresh.body);
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
  setIcon(fresh.querySelector("link[rel=icon]").getAttribute("href"));
  if (document.title !== fresh.title) say((document.title = fresh.title));
  settleMap();
  settleTicks();
}

function setIcon(address) {
  const icon = document.querySelector("link[rel=icon]");
  if (icon.getAttribute("href") !== address) icon.setAttribute("href", address);
}

// Only a fresh page undoes this, so one is asked for as soon as the server answers.
function callNothingWell() {
  hasFailed = true;
  for (const words of document.querySelectorAll("[data-stale]")) words.textContent = words.dataset.stale;
  setIcon(UNKNOWN_ICON);
  if (document.title !== UNHEARD) say((document.title = UNHEARD));
}

function showAges() {
  for (const age of ages().filter((it) => readAt.has(it.dataset.of))) {
    const seconds = Math.max(0, Math.floor((Date.now() - readAt.get(age.dataset.of)) / 1000));
    const [unit, size] = SPANS.find(([, span]) => seconds >= 2 * span) ?? ["s", 1];
    age.firstChild.nodeValue = `${Math.floor(seconds / size)} ${unit}`;
  }
}

// An age is that of what the page shows, so it is renewed only once the page is.
async function catchUp(pulse) {
  const heardAt = Date.now();
  if (pulse.edition !== document.body.dataset.edition || hasFailed || "unfinished" in document.body.dataset) {
    restedAt = Infinity;
    hasFailed = await refresh().then(() => false, () => true);
    if (!hasFailed) document.documentElement.classList.remove("unheard");
    // The server works on one question at a time, so a costly page that is left open must leave it to others.
    restedAt = Date.now() + Math.min(REST_FOR_EACH_MS * (Date.now() - heardAt), LONGEST_REST_MS);
  }
  if (hasFailed) return;
  for (const [of, age] of Object.entries(pulse.ages)) readAt.set(of, heardAt - 1000 * age);
}

async function listen() {
  if (!("edition" in document.body.dataset)) return;
  let isHeard = true;
  try {
    const reply = await fetch(PULSE, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
    const pulse = await reply.json();
    isHeard = reply.ok;
    if (isHeard && Date.now() >= restedAt) catchUp(pulse);
  } catch {
    isHeard = false;
  }
  if (!isHeard || hasFailed) callNothingWell();
  document.documentElement.classList.toggle("unheard", hasFailed);
  setTimeout(listen, EVERY_MS);
}

if ("edition" in document.body.dataset) {
  // It is needed when the server can no longer send it.
  new Image().src = UNKNOWN_ICON;
  setInterval(showAges, 1000);
  setTimeout(listen, EVERY_MS);
}
