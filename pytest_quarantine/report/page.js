"use strict";
// All that came from a test or a rule goes into the page as text, through `make`.
(() => {
  const STATES = {
    regression: "Likely regression", broken: "Broken", failing: "Failing", flaky: "Flaky",
    muted: "Muted", skipped: "Skipped", healthy: "Healthy",
  };
  const RUNS = {
    p: "passed", k: "flaky", f: "failed", m: "muted", s: "skipped by a rule",
    o: "passed a probe", x: "failed in a probe",
  };
  const PAGE = 100, IN_A_ROW = 14, IN_DETAIL = 40;
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("data").textContent);

  function make(tag, properties, ...children) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children.flat(2).filter(Boolean));
    return node;
  }

  async function copy(button) {
    const code = button.previousElementSibling;
    let worked = true;
    try {
      await navigator.clipboard.writeText(code.textContent);
    } catch {
      // Pages served over plain http have no clipboard.
      getSelection().selectAllChildren(code);
      worked = document.execCommand("copy");
    }
    button.textContent = worked ? "Copied" : "Selected";
    byId("said").textContent = worked ? "The command is copied." : "The command is selected.";
    setTimeout(() => { button.textContent = "Copy"; }, 2000);
  }
  document.addEventListener("click", ({ target }) => {
    if (target.matches(".command button")) copy(target);
  });
  if (!byId("rows")) return;

  // The tests.

  const tests = data.tests;
  for (const [file, [owner, ...rest]] of data.healthy) {
    for (let at = 0; at < rest.length; at += 2) {
      const counts = data.counts[rest[at + 1]];
      tests.push({ id: `${file}::${rest[at]}`, state: "healthy", owner, rules: [], errors: [], counts });
    }
  }
  const stripsOf = (test) =>
    test.strips ?? test.counts.map(([name, count]) => [name, null, "p".repeat(Math.min(count, IN_DETAIL))]);
  const platformsOf = (test) => (test.strips ?? test.counts).map(([name]) => name);
  const ownersOf = (test) => (test.owner ? test.owner.split(", ") : []);
  const rulesOf = (test) => test.rules.map((place) => data.rules[place]);
  const textOf = (test) => (test.text ??= [
    test.id, test.owner, ...test.errors.map((kind) => kind.error),
    ...rulesOf(test).flatMap((rule) => rule.fields.map(([, value]) => value)),
  ].join("\n").toLowerCase());

  const badge = (state) => make("span", { className: `state ${state}` },
    make("span", { className: "mark", ariaHidden: "true" }), STATES[state]);
  const link = (url, text) => (url ? make("a", { href: url, rel: "noreferrer" }, text) : text);
  const seconds = (s) => (s < 120 ? `${s.toFixed(1)} s` : s < 7200 ? `${Math.round(s / 60)} min` : `${Math.round(s / 3600)} h`);
  const aboutRun = (place) => data.runs[place].slice(0, 2).filter(Boolean).join(", ");

  function strip(runs) {
    const tally = Object.entries(RUNS).map(([letter, word]) => [runs.filter((run) => run.letter === letter).length, word]);
    const ariaLabel = tally.filter(([count]) => count).map((pair) => pair.join(" ")).join(", ");
    return make("div", { className: "strip", role: "img", ariaLabel }, runs.map(({ letter, place }) => {
      const url = place === undefined ? "" : data.runs[place][2];
      const title = RUNS[letter] + (place === undefined ? "" : `, ${aboutRun(place)}`);
      const leads = url ? { href: url, rel: "noreferrer", tabIndex: -1 } : {};
      return make(url ? "a" : "span", { className: `run run-${letter}`, title, ...leads });
    }));
  }
  const runsOf = ([, span, letters]) => [...letters].map((letter, at) => ({ letter, place: data.spans[span]?.[at] }));
  const legend = () => Object.entries(RUNS).map(([letter, word]) =>
    make("span", {}, make("span", { className: `run run-${letter}`, ariaHidden: "true" }), ` ${word}`));

  // The table.

  const FILTERS = {
    notable: ["Of note", (test) => test.state !== "healthy" || test.rules.length],
    all: ["All", () => true],
    ...Object.fromEntries(Object.entries(STATES).map(([state, word]) => [state, [word, (test) => test.state === state]])),
    ruled: ["Has a rule", (test) => test.rules.length],
    ready: ["Ready for release", (test) => rulesOf(test).some((rule) => rule.flag === "ready")],
    expired: ["Rule has expired", (test) => rulesOf(test).some((rule) => rule.flag === "expired")],
  };
  const ORDER = Object.keys(STATES);
  const KEYS = {
    state: (test) => ORDER.indexOf(test.state), id: (test) => test.id,
    rate: (test) => test.rate ?? 0, seconds: (test) => test.seconds ?? 0,
    action: (test) => rulesOf(test)[0]?.action ?? "\uffff", owner: (test) => test.owner || "\uffff",
  };
  const view = { sort: "state", sign: 1, shown: PAGE };

  function row(test) {
    const wanted = byId("platform").value;
    const strips = stripsOf(test).filter(([name]) => !wanted || name === wanted);
    const when = (run) => data.runs[run.place]?.[0] ?? "";
    const runs = strips.flatMap(runsOf).sort((a, b) => when(a).localeCompare(when(b)));
    const cell = (label, className, text) => {
      const node = make("td", { className }, text);
      if (text && label) node.dataset.label = label;
      return node;
    };
    const href = `#test=${encodeURIComponent(test.id).replace(/%2F|%3A/g, decodeURIComponent)}`;
    const error = test.errors[0]?.error.split("\n")[0];
    return make("tr", {},
      make("td", {}, badge(test.state)),
      make("td", {}, make("a", { className: "id", href }, test.id), error && make("code", { className: "error" }, error)),
      make("td", {}, strip(runs.slice(-IN_A_ROW))),
      cell("rate", "number", test.shown),
      cell("lost", "number", test.seconds && seconds(test.seconds)),
      cell("rule", "", rulesOf(test).map((rule) => rule.action + (rule.flag && ` (${rule.flag})`)).join(", ")),
      cell("", "quiet", test.owner));
  }

  function draw() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const [state, platform, owner] = ["state", "platform", "owner"].map((id) => byId(id).value);
    // Someone who types a name wants that test, healthy or not.
    const [, fits] = FILTERS[state === "notable" && words.length ? "all" : state];
    const found = tests.filter((test) => fits(test)
      && (!platform || platformsOf(test).includes(platform))
      && (!owner || ownersOf(test).includes(owner))
      && words.every((word) => textOf(test).includes(word)));
    const key = KEYS[view.sort];
    found.sort((a, b) => view.sign * ((key(a) > key(b)) - (key(a) < key(b))));
    byId("rows").replaceChildren(...found.slice(0, view.shown).map(row));
    byId("more").hidden = found.length <= view.shown;
    const count = (number) => number.toLocaleString("en");
    byId("found").textContent = found.length
      ? `${count(found.length)} of ${count(tests.length)} tests`
      : `None of ${count(tests.length)} tests fits. Try fewer words, or the state “All”.`;
    for (const button of document.querySelectorAll("[data-sort]")) {
      button.parentNode.ariaSort = button.dataset.sort !== view.sort ? null : view.sign > 0 ? "ascending" : "descending";
    }
  }

  function offer(id, choices) {
    byId(id).append(...choices.map(([value, word]) => make("option", { value }, word)));
  }
  const distinct = (of) => [...new Set(tests.flatMap(of))].filter(Boolean).sort().map((name) => [name, name]);
  offer("state", Object.entries(FILTERS).map(([value, [word]]) => [value, word]));
  offer("platform", distinct(platformsOf));
  offer("owner", distinct(ownersOf));
  if (!tests.some(FILTERS.notable[1])) byId("state").value = "all";
  byId("legend").append(...legend());
  document.querySelector(".filters").addEventListener("input", () => { view.shown = PAGE; draw(); });
  byId("more").addEventListener("click", () => {
    view.shown += PAGE;
    draw();
    byId("rows").children[view.shown - PAGE].querySelector("a").focus();
  });
  for (const button of document.querySelectorAll("[data-sort]")) {
    button.addEventListener("click", () => {
      const { sort } = button.dataset;
      view.sign = sort === view.sort ? -view.sign : sort === "rate" || sort === "seconds" ? -1 : 1;
      view.sort = sort;
      draw();
    });
  }

  // One test.

  const command = (text) => make("div", { className: "command" }, make("code", {}, text), make("button", { type: "button" }, "Copy"));

  function aboutError(kind, at) {
    const traceback = data.tracebacks[kind.traceback];
    return make("div", { className: "kind" },
      make("code", { className: "error" }, kind.error || "The reports of that run do not give the error."),
      make("p", { className: "quiet" }, `In ${kind.count} ${kind.count === 1 ? "run" : "runs"}, last at `,
        link(data.runs[kind.run][2], aboutRun(kind.run))),
      kind.repro && command(kind.repro),
      traceback && make("details", { open: at === 0 }, make("summary", {}, "Traceback"), make("pre", { tabIndex: 0 }, traceback)));
  }

  const aboutRule = (rule) => [
    make("h3", {}, `Rule: ${rule.action}`),
    make("dl", {}, rule.fields.filter(([name]) => name !== "action").map(([name, value]) =>
      [make("dt", {}, name), make("dd", {}, name === "issue" ? link(rule.link, value) : value)])),
    make("p", {}, make("strong", {}, "Release: "), rule.outlook),
    rule.progress.map(([text, value, max]) => make("label", { className: "quiet" }, text, make("progress", { max, value }))),
  ];

  function detail(id, test) {
    const close = make("button", { type: "button", onclick: () => dialog.close() }, "Close");
    const head = make("header", {}, make("h2", { id: "detail-title", className: "id" }, id), close);
    if (!test) return [head, make("p", {}, "This report has no such test.")];
    const costs = [test.flakes, test.red && `${test.red} red builds`, test.seconds && `${seconds(test.seconds)} lost to retries`, test.owner];
    return [
      head,
      make("p", {}, badge(test.state), make("span", { className: "quiet" }, costs.filter(Boolean).map((text) => ` · ${text}`))),
      make("h3", {}, "Recent runs, oldest first"),
      stripsOf(test).map((each) => [make("p", { className: "quiet" }, each[0] || "no platform given"), strip(runsOf(each))]),
      make("p", { className: "legend quiet" }, legend()),
      test.errors.length && [make("h3", {}, "Errors, latest first"), test.errors.map(aboutError)],
      rulesOf(test).map(aboutRule),
    ];
  }

  const dialog = byId("detail");
  function follow() {
    const id = new URLSearchParams(location.hash.slice(1)).get("test");
    if (id === null) return dialog.close();
    dialog.replaceChildren(...detail(id, tests.find((test) => test.id === id)).flat(4).filter(Boolean));
    if (!dialog.open) dialog.showModal();
    dialog.scrollTop = 0;
  }
  dialog.addEventListener("close", () => {
    if (!dialog.open && location.hash.startsWith("#test=")) location.replace("#closed");
  });
  dialog.addEventListener("click", (event) => {
    const box = dialog.getBoundingClientRect();
    if (event.target === dialog && (event.x < box.left || event.x > box.right || event.y < box.top || event.y > box.bottom)) dialog.close();
  });
  addEventListener("hashchange", follow);
  draw();
  follow();
})();
