// The Input pipeline tab. The server draws; this keeps the choices, polls and swaps the drawing in.

const POLL_MS = 2000;
const LEAST_DRAG_PX = 4;

const choice = { run: "", pipeline: "", stretch: "", start: "", end: "" };
const element = (id) => document.getElementById(id);
let shownDigest = "";
let latestRequest = 0;
let timer;
let dragging = false;

export async function render() {
  try {
    document.body.innerHTML = await (await get("frame")).text();
  } catch (error) {
    document.body.style.color = "gray";
    document.body.textContent = `statsagg did not load (${error.message}). TensorBoard's log says why.`;
    return;
  }
  followTheme();
  element("run").onchange = (event) =>
    choose({ run: event.target.value, pipeline: "", stretch: "" });
  element("pipeline").onchange = (event) => choose({ pipeline: event.target.value });
  element("stretch").onchange = (event) => choose({ stretch: event.target.value });
  element("clear").onclick = () => choose({ stretch: "" });
  element("view").onpointerdown = dragOverChart;
  refresh();
}

async function get(route) {
  const response = await fetch(route);
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response;
}

function followTheme() {
  const board = parent.document.body;
  const copy = () =>
    document.body.classList.toggle("dark-mode", board.classList.contains("dark-mode"));
  new MutationObserver(copy).observe(board, { attributeFilter: ["class"] });
  copy();
}

function choose(change) {
  Object.assign(choice, change);
  element("stretch").value = choice.stretch;
  element("picked").hidden = element("clear").hidden = choice.stretch !== "picked";
  element("view").ariaBusy = "true";
  getSelection().removeAllRanges();
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const began = performance.now();
  let answer;
  try {
    answer = await (await get(`view?${new URLSearchParams({ ...choice, shownDigest })}`)).json();
  } catch (error) {
    answer = { status: `No answer from TensorBoard (${error.message}). Trying again.` };
  }
  if (request !== latestRequest) return;
  // A job that is slow to diagnose is asked about less often.
  timer = setTimeout(poll, Math.max(POLL_MS, 4 * (performance.now() - began)));
  element("status").textContent = answer.status;
  element("view").ariaBusy = "false";
  if (answer.digest && !dragging) show(answer);
}

// Waits while nobody looks, and while a new drawing would take away what the user is selecting.
function poll() {
  const seen = !document.hidden && frameElement?.checkVisibility({ visibilityProperty: true }) !== false;
  if (seen && !dragging && getSelection().isCollapsed) refresh();
  else timer = setTimeout(poll, POLL_MS / 4);
}

function show(answer) {
  offer("run", answer.runs, answer.run);
  offer("pipeline", answer.pipelines.map((name) => [name, name]), answer.pipeline);
  if (answer.digest === shownDigest) return;
  shownDigest = answer.digest;
  const view = element("view");
  const open = view.querySelector("details[open]") !== null;
  const scrolled = [...view.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  view.innerHTML = answer.html;
  view.querySelector("details")?.toggleAttribute("open", open);
  view.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
}

// Options are replaced only when they change, since that closes an open list.
function offer(name, options, chosen) {
  const select = element(name);
  const listed = JSON.stringify(options);
  if (select.dataset.listed !== listed) {
    select.dataset.listed = listed;
    select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  }
  if (select.value !== chosen) select.value = chosen;
  choice[name] = chosen;
}

function dragOverChart(down) {
  const plot = down.target.closest(".chart")?.querySelector(".plot");
  if (!plot || down.button !== 0) return;
  down.preventDefault();
  const { left, width } = plot.getBoundingClientRect();
  const along = (event) => Math.min(1, Math.max(0, (event.clientX - left) / width));
  const covered = (event) => [along(down), along(event)].sort((a, b) => a - b);
  const brush = plot.querySelector(".brush");
  dragging = true;
  plot.setPointerCapture(down.pointerId);
  plot.onpointermove = (event) => {
    const [from, to] = covered(event);
    brush.setAttribute("x", `${100 * from}%`);
    brush.setAttribute("width", `${100 * (to - from)}%`);
  };
  plot.onpointerup = plot.onpointercancel = (event) => {
    plot.onpointermove = plot.onpointerup = plot.onpointercancel = null;
    dragging = false;
    brush.setAttribute("width", 0);
    const [from, to] = covered(event);
    if (event.type === "pointercancel" || (to - from) * width < LEAST_DRAG_PX) return;
    const [first, last] = [Number(plot.dataset.start), Number(plot.dataset.end)];
    const [start, end] = [from, to].map((share) => first + share * (last - first));
    element("picked").textContent = `${elapsed(start - first)} to ${elapsed(end - first)}`;
    choose({ stretch: "picked", start, end });
  };
}

function elapsed(secs) {
  const [size, unit] = secs >= 7200 ? [3600, "h"] : secs >= 120 ? [60, "min"] : [1, "s"];
  return `${Number((secs / size).toPrecision(3))} ${unit}`;
}
