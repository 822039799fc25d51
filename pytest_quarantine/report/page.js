"use strict";
// The script of the report. It draws the table of tests and the dialog with one test's details, and it makes
// the Copy buttons work. The rest of the page is plain HTML, which can be read without JavaScript.
//
// The data comes from rows.py, whose docstring describes it. Text from tests and rules cannot be trusted. It
// must enter the page only as text nodes, which `element` makes, and never through `innerHTML`.
(() => {
  // The table sorts the states in this order.
  const STATES = {
    regression: "Likely regression", broken: "Broken", failing: "Failing", flaky: "Flaky",
    muted: "Muted", skipped: "Skipped", healthy: "Healthy",
  };
  // A strip shows a test's recent results. The data has one of these letters for each run.
  const RESULT_NAMES = {
    p: "passed", k: "flaky", f: "failed", m: "muted", s: "skipped by a rule",
    o: "passed a probe", x: "failed in a probe",
  };
  const ROWS_PER_PAGE = 100;
  const RESULTS_IN_ROW = 14;
  const RESULTS_IN_DIALOG = 40;
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("data").textContent);

  // Create an element. A child may be a node, a string or an array of them. Falsy children are left out, so
  // `condition && child` adds a child only if the condition holds.
  function element(tag, properties, ...children) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children.flat(2).filter(Boolean));
    return node;
  }

  // ---- The Copy buttons

  async function copyCommand(button) {
    const code = button.previousElementSibling;
    let isCopied = true;
    try {
      await navigator.clipboard.writeText(code.textContent);
    } catch {
      // A page that is served over plain http may not use the clipboard API, so we try the older way. If that
      // fails too, the command is at least selected.
      getSelection().selectAllChildren(code);
      isCopied = document.execCommand("copy");
    }
    button.textContent = isCopied ? "Copied" : "Selected";
    byId("announcement").textContent = isCopied ? "The command is copied." : "The command is selected.";
    setTimeout(() => { button.textContent = "Copy"; }, 2000);
  }
  document.addEventListener("click", ({ target }) => {
    if (target.matches(".command button")) copyCommand(target);
  });

  // A report without runs has no table, so there is nothing more to do.
  if (!byId("rows")) return;

  // ---- Reading the data

  // Healthy tests arrive in a compact form. We expand them into rows that have `counts` in place of `strips`.
  const tests = data.tests;
  for (const [file, [owner, ...namesAndCounts]] of data.healthy) {
    for (let index = 0; index < namesAndCounts.length; index += 2) {
      const id = `${file}::${namesAndCounts[index]}`;
      const counts = data.counts[namesAndCounts[index + 1]];
      tests.push({ id, state: "healthy", owner, rules: [], errors: [], counts });
    }
  }
  const runs = data.runs.map(([started, commit, url]) => ({ started, commit, url }));

  // Return a test's strips as `[platform, span, letters]`. For a healthy test we know only how often it passed,
  // so its strips have no span.
  function stripsOf(test) {
    if (test.strips) return test.strips;
    return test.counts.map(([platform, count]) => [platform, null, "p".repeat(Math.min(count, RESULTS_IN_DIALOG))]);
  }

  // Return a strip's results as `{letter, run}`. The run is undefined if the strip has no span.
  function resultsOf([, span, letters]) {
    const runIndexes = data.spans[span] ?? [];
    return [...letters].map((letter, position) => ({ letter, run: runs[runIndexes[position]] }));
  }

  const platformsOf = (test) => (test.strips ?? test.counts).map(([platform]) => platform);
  const ownersOf = (test) => (test.owner ? test.owner.split(", ") : []);
  const rulesOf = (test) => test.rules.map((index) => data.rules[index]);

  // Return the text that a search looks through. It is built on first use and kept on the test.
  function searchTextOf(test) {
    test.searchText ??= [
      test.id,
      test.owner,
      ...test.errors.map(({ error }) => error),
      ...rulesOf(test).flatMap((rule) => rule.fields.map(([, value]) => value)),
    ].join("\n").toLowerCase();
    return test.searchText;
  }

  // ---- Parts that the table and the dialog share

  const stateBadge = (state) => element("span", { className: `state ${state}` },
    element("span", { className: "mark", ariaHidden: "true" }), STATES[state]);
  const linkOrText = (url, text) => (url ? element("a", { href: url, rel: "noreferrer" }, text) : text);
  const describeRun = (run) => [run.started, run.commit].filter(Boolean).join(", ");

  function formatSeconds(seconds) {
    if (seconds < 120) return `${seconds.toFixed(1)} s`;
    if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
    return `${Math.round(seconds / 3600)} h`;
  }

  // Return the symbol for one result. It links to the run in the CI, if the run has a link.
  function resultSymbol({ letter, run }) {
    const className = `run run-${letter}`;
    const title = run ? `${RESULT_NAMES[letter]}, ${describeRun(run)}` : RESULT_NAMES[letter];
    if (!run?.url) return element("span", { className, title });
    // The Tab key skips these links, since a page has hundreds of them.
    return element("a", { className, title, href: run.url, rel: "noreferrer", tabIndex: -1 });
  }

  // Return a line of symbols. A screen reader gets a summary instead, such as "12 passed, 2 flaky".
  function resultStrip(results) {
    const summary = [];
    for (const [letter, name] of Object.entries(RESULT_NAMES)) {
      const count = results.filter((result) => result.letter === letter).length;
      if (count) summary.push(`${count} ${name}`);
    }
    const properties = { className: "strip", role: "img", ariaLabel: summary.join(", ") };
    return element("div", properties, results.map(resultSymbol));
  }

  const legend = () => Object.entries(RESULT_NAMES).map(([letter, name]) =>
    element("span", {}, element("span", { className: `run run-${letter}`, ariaHidden: "true" }), ` ${name}`));

  // ---- The table

  // These are the choices of the State menu.
  const hasRuleFlag = (flag) => (test) => rulesOf(test).some((rule) => rule.flag === flag);
  const STATE_FILTERS = {
    notable: { label: "Of note", matches: (test) => test.state !== "healthy" || test.rules.length > 0 },
    all: { label: "All", matches: () => true },
    ...Object.fromEntries(Object.entries(STATES).map(([state, label]) =>
      [state, { label, matches: (test) => test.state === state }])),
    ruled: { label: "Has a rule", matches: (test) => test.rules.length > 0 },
    ready: { label: "Ready for release", matches: hasRuleFlag("ready") },
    expired: { label: "Rule has expired", matches: hasRuleFlag("expired") },
  };
  const STATE_ORDER = Object.keys(STATES);
  // A test without a rule or an owner gets this key, which sorts after any text.
  const SORTS_LAST = "\uffff";
  // The names are the values of `data-sort` in the table's header.
  const SORT_KEYS = {
    state: (test) => STATE_ORDER.indexOf(test.state),
    id: (test) => test.id,
    rate: (test) => test.rate ?? 0,
    seconds: (test) => test.seconds ?? 0,
    action: (test) => rulesOf(test)[0]?.action ?? SORTS_LAST,
    owner: (test) => test.owner || SORTS_LAST,
  };
  const sortButtons = document.querySelectorAll("[data-sort]");
  const view = { sortBy: "state", isAscending: true, rowLimit: ROWS_PER_PAGE };

  // On a narrow screen the table has no columns, and page.css shows the label in front of the text.
  function labelledCell(label, className, text) {
    const cell = element("td", { className }, text);
    if (text && label) cell.dataset.label = label;
    return cell;
  }

  function tableRow(test) {
    // The row merges the strips of all platforms by time, unless the reader has chosen one platform.
    const chosenPlatform = byId("platform").value;
    const strips = stripsOf(test).filter(([platform]) => !chosenPlatform || platform === chosenPlatform);
    const startOf = (result) => result.run?.started ?? "";
    const results = strips.flatMap(resultsOf).sort((a, b) => startOf(a).localeCompare(startOf(b)));
    // Slashes and colons stay unescaped, so that the link is readable.
    const href = `#test=${encodeURIComponent(test.id).replace(/%2F|%3A/g, decodeURIComponent)}`;
    const latestError = test.errors[0]?.error.split("\n")[0];
    const actions = rulesOf(test).map((rule) => (rule.flag ? `${rule.action} (${rule.flag})` : rule.action));
    return element("tr", {},
      element("td", {}, stateBadge(test.state)),
      element("td", {},
        element("a", { className: "id", href }, test.id),
        latestError && element("code", { className: "error" }, latestError)),
      element("td", {}, resultStrip(results.slice(-RESULTS_IN_ROW))),
      labelledCell("rate", "number", test.shown),
      labelledCell("lost", "number", test.seconds && formatSeconds(test.seconds)),
      labelledCell("rule", "", actions.join(", ")),
      labelledCell("", "quiet", test.owner));
  }

  // Return the tests that match the search box and all three menus.
  function matchingTests() {
    const searchWords = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const [state, platform, owner] = ["state", "platform", "owner"].map((id) => byId(id).value);
    // Someone who types a name wants to find that test even if it is healthy, so a search lifts the default filter.
    const stateFilter = STATE_FILTERS[state === "notable" && searchWords.length ? "all" : state];
    return tests.filter((test) => stateFilter.matches(test)
      && (!platform || platformsOf(test).includes(platform))
      && (!owner || ownersOf(test).includes(owner))
      && searchWords.every((word) => searchTextOf(test).includes(word)));
  }

  function compareTests(a, b) {
    const key = SORT_KEYS[view.sortBy];
    const [first, second] = view.isAscending ? [key(a), key(b)] : [key(b), key(a)];
    if (first === second) return 0;
    return first < second ? -1 : 1;
  }

  function drawTable() {
    const found = matchingTests().sort(compareTests);
    byId("rows").replaceChildren(...found.slice(0, view.rowLimit).map(tableRow));
    byId("more").hidden = found.length <= view.rowLimit;
    const total = tests.length.toLocaleString("en");
    byId("found").textContent = found.length
      ? `${found.length.toLocaleString("en")} of ${total} tests`
      : `None of ${total} tests matches. Try fewer words, or the state “All”.`;
    const direction = view.isAscending ? "ascending" : "descending";
    for (const button of sortButtons) {
      button.parentNode.ariaSort = button.dataset.sort === view.sortBy ? direction : null;
    }
  }

  function sortByColumn(column) {
    if (column === view.sortBy) {
      view.isAscending = !view.isAscending;
    } else {
      // The columns of numbers start with the largest.
      view.isAscending = column !== "rate" && column !== "seconds";
      view.sortBy = column;
    }
    drawTable();
  }

  function showMoreRows() {
    const firstNewRow = view.rowLimit;
    view.rowLimit += ROWS_PER_PAGE;
    drawTable();
    byId("rows").children[firstNewRow].querySelector("a").focus();
  }

  // Add an option to a menu for each distinct value that `valuesOf` returns for the tests.
  function fillMenu(id, valuesOf) {
    const values = [...new Set(tests.flatMap(valuesOf))].filter(Boolean).sort();
    byId(id).append(...values.map((value) => element("option", { value }, value)));
  }

  for (const [value, { label }] of Object.entries(STATE_FILTERS)) {
    byId("state").append(element("option", { value }, label));
  }
  fillMenu("platform", platformsOf);
  fillMenu("owner", ownersOf);
  // If every test is healthy, the default filter would leave the table empty.
  if (!tests.some(STATE_FILTERS.notable.matches)) byId("state").value = "all";
  byId("legend").append(...legend());
  document.querySelector(".filters").addEventListener("input", () => {
    view.rowLimit = ROWS_PER_PAGE;
    drawTable();
  });
  byId("more").addEventListener("click", showMoreRows);
  for (const button of sortButtons) {
    button.addEventListener("click", () => sortByColumn(button.dataset.sort));
  }

  // ---- The dialog with one test's details

  const dialog = byId("detail");
  const commandBox = (command) => element("div", { className: "command" },
    element("code", {}, command), element("button", { type: "button" }, "Copy"));

  // Return one of a test's distinct errors. Only the traceback of the latest error starts out open.
  function errorSection({ error, count, run: runIndex, repro, traceback: tracebackIndex }, position) {
    const run = runs[runIndex];
    const traceback = data.tracebacks[tracebackIndex];
    return element("div", { className: "error-section" },
      element("code", { className: "error" }, error || "The reports of that run do not give the error."),
      element("p", { className: "quiet" }, `In ${count} ${count === 1 ? "run" : "runs"}, last at `,
        linkOrText(run.url, describeRun(run))),
      repro && commandBox(repro),
      traceback && element("details", { open: position === 0 },
        element("summary", {}, "Traceback"), element("pre", { tabIndex: 0 }, traceback)));
  }

  function ruleSection(rule) {
    const fields = rule.fields.filter(([name]) => name !== "action").map(([name, value]) => [
      element("dt", {}, name),
      element("dd", {}, name === "issue" ? linkOrText(rule.link, value) : value),
    ]);
    const progressBars = rule.progress.map(([text, value, max]) =>
      element("label", { className: "quiet" }, text, element("progress", { max, value })));
    return [
      element("h3", {}, `Rule: ${rule.action}`),
      element("dl", {}, fields),
      element("p", {}, element("strong", {}, "Release: "), rule.outlook),
      progressBars,
    ];
  }

  function platformSection(strip) {
    const [platform] = strip;
    return [element("p", { className: "quiet" }, platform || "no platform given"), resultStrip(resultsOf(strip))];
  }

  // Return the elements that the dialog shows for the test with this id.
  function dialogContent(id) {
    const closeButton = element("button", { type: "button", onclick: () => dialog.close() }, "Close");
    const header = element("header", {}, element("h2", { id: "detail-title", className: "id" }, id), closeButton);
    const test = tests.find((candidate) => candidate.id === id);
    if (!test) return [header, element("p", {}, "This report has no such test.")];
    const facts = [
      test.flakes,
      test.red && `${test.red} red builds`,
      test.seconds && `${formatSeconds(test.seconds)} lost to retries`,
      test.owner,
    ].filter(Boolean);
    return [
      header,
      element("p", {}, stateBadge(test.state), element("span", { className: "quiet" }, facts.map((fact) => ` · ${fact}`))),
      element("h3", {}, "Recent runs, oldest first"),
      stripsOf(test).map(platformSection),
      element("p", { className: "legend quiet" }, legend()),
      test.errors.length ? [element("h3", {}, "Errors, latest first"), test.errors.map(errorSection)] : [],
      rulesOf(test).map(ruleSection),
    ].flat(Infinity);
  }

  // The dialog is open whenever the address ends in `#test=ID`, so a reader can share a link to a test.
  function showTestFromAddress() {
    const id = new URLSearchParams(location.hash.slice(1)).get("test");
    if (id === null) {
      dialog.close();
      return;
    }
    dialog.replaceChildren(...dialogContent(id));
    if (!dialog.open) dialog.showModal();
    dialog.scrollTop = 0;
  }

  // Closing the dialog changes the address, so that the same link can open it again. An empty `#` would scroll
  // the page to the top.
  dialog.addEventListener("close", () => {
    if (!dialog.open && location.hash.startsWith("#test=")) location.replace("#closed");
  });
  // A click on the backdrop closes the dialog. The browser reports it as a click on the dialog, outside its box.
  dialog.addEventListener("click", (event) => {
    const box = dialog.getBoundingClientRect();
    const isOutside = event.x < box.left || event.x > box.right || event.y < box.top || event.y > box.bottom;
    if (event.target === dialog && isOutside) dialog.close();
  });
  addEventListener("hashchange", showTestFromAddress);

  drawTable();
  showTestFromAddress();
})();
