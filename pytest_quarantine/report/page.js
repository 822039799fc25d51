"use strict";
// The script of the report. It draws the table of tests and the dialog with one test's details, and it makes
// the Copy buttons work. The rest of the page is plain HTML, which can be read without JavaScript.
//
// The part of the address after `#` holds every choice of the reader. A control only changes the address, and
// `draw` then makes the controls, the table and the dialog agree with it. So a link shows what its sender saw,
// and Back and Forward need no code of their own.
//
// The data comes from rows.py, whose docstring describes it. Text from tests and rules cannot be trusted. It
// must enter the page only as text nodes, which `element` makes, and never through `innerHTML`.
(() => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("data").textContent);
  // The table sorts the states in this order. One run is too few to call a test healthy.
  const STATES = {
    regression: "Likely regression", broken: "Broken", failing: "Failed", preexisting: "Preexisting",
    flaky: "Flaky", muted: "Muted", recovered: "Made a run red", skipped: "Skipped", xfailed: "Expected failure",
    absent: "Not run", healthy: data.isOneRun ? "Passed" : "Healthy",
  };
  // A strip shows a test's recent results. The data has one of these letters for each run.
  const RESULT_NAMES = {
    p: "passed", k: "flaky", f: "failed", b: "preexisting failure", m: "muted", e: "failed as expected",
    s: "skipped by a rule", i: "skipped", o: "passed when repeated", x: "failed when repeated",
  };
  const ROWS_PER_PAGE = 100;
  const RESULTS_IN_ROW = 14;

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

  const shared = (index) => data.shared[index];
  const sharedList = (indexes = []) => indexes.map(shared);
  const tests = [...data.tests];
  for (const [file, [owner, ...namesAndRows]] of data.plain) {
    for (let index = 0; index < namesAndRows.length; index += 2) {
      const id = namesAndRows[index] ? `${file}::${namesAndRows[index]}` : file;
      tests.push({ id, owner, ...shared(namesAndRows[index + 1]) });
    }
  }

  // These functions look at the chosen platform. A test that never ran there has no figures.
  const figuresOf = (test) => shared(test.figures[view.platform]);
  const stripsOf = (test) => test.strips.filter(([platform]) => !view.platform || platform === view.platform);
  const rulesOf = (test) => sharedList(figuresOf(test).rules);
  const errorsOf = (test) => (figuresOf(test).errors ?? []).map(([count, run, texts]) =>
    ({ count, run: shared(run), ...shared(texts) }));
  const ownersOf = (test) => (test.owner ? test.owner.split(", ") : []);

  // Return a strip's results as `{letter, run}`. The run is undefined if the strip has no span.
  function resultsOf([, span, letters]) {
    const runs = sharedList(shared(span));
    return [...letters].map((letter, position) => ({ letter, run: runs[position] }));
  }

  function searchTextOf(test) {
    const fields = rulesOf(test).flatMap((rule) => rule.fields.map(([, value]) => value));
    return [test.id, test.owner, ...errorsOf(test).map(({ error }) => error), ...fields].join("\n").toLowerCase();
  }

  // ---- The address

  // These are the keys that an address can have. Each has the value that applies if it is left out.
  const DEFAULT_VIEW = { platform: "", search: "", state: "notable", owner: "", group: "", sort: "state", test: "" };
  let view = DEFAULT_VIEW;

  // A link may come from an older report, so a value that this page does not have is ignored.
  function viewFromAddress() {
    const given = new URLSearchParams(location.hash.slice(1));
    const found = Object.fromEntries(Object.entries(DEFAULT_VIEW).map(([key, value]) => [key, given.get(key) ?? value]));
    for (const key of ["platform", "state", "owner"]) {
      if (![...byId(key).options].some(({ value }) => value === found[key])) found[key] = DEFAULT_VIEW[key];
    }
    if (!Object.hasOwn(SORT_KEYS, found.sort.replace(/^-/, ""))) found.sort = DEFAULT_VIEW.sort;
    return found;
  }

  function addressWith(changes) {
    const chosen = Object.entries({ ...view, ...changes }).filter(([key, value]) => value !== DEFAULT_VIEW[key]);
    // Slashes and colons stay unescaped, so that the link is readable.
    return `#${String(new URLSearchParams(chosen)).replace(/%2F|%3A/g, decodeURIComponent)}`;
  }

  // Show another view, as a new entry of the browser's history. The entry remembers the `reason` for it.
  function goTo(changes, reason) {
    // The keystrokes of one search share an entry.
    const continuesSearch = reason === "search" && history.state === "search";
    history[continuesSearch ? "replaceState" : "pushState"](reason, "", addressWith(changes));
    draw();
  }

  // ---- Parts that the table and the dialog share

  const stateBadge = (state) => element("span", { className: `state ${state}` },
    element("span", { className: "mark", ariaHidden: "true" }), STATES[state]);
  const linkOrText = (url, text) => (url ? element("a", { href: url, rel: "noreferrer" }, text) : text);
  const describeRun = (run) => [run.started, run.commit].filter(Boolean).join(", ");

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

  const legend = (letters) => Object.entries(RESULT_NAMES).filter(([letter]) => letters.includes(letter))
    .map(([letter, name]) =>
      element("span", {}, element("span", { className: `run run-${letter}`, ariaHidden: "true" }), ` ${name}`));

  // ---- The table

  // These are the choices of the State menu.
  const hasRuleFlag = (flag) => (test) => rulesOf(test).some((rule) => rule.flag === flag);
  const STATE_FILTERS = {
    notable: { label: "Of note", matches: (test) => figuresOf(test).state !== "healthy" || rulesOf(test).length > 0 },
    all: { label: "All", matches: () => true },
    ...Object.fromEntries(Object.entries(STATES).map(([state, label]) =>
      [state, { label, matches: (test) => figuresOf(test).state === state }])),
    ruled: { label: "Has a rule", matches: (test) => rulesOf(test).length > 0 },
    ready: { label: "Ready for release", matches: hasRuleFlag("ready") },
    expired: { label: "Rule has expired", matches: hasRuleFlag("expired") },
  };
  const STATE_ORDER = Object.keys(STATES);
  // A test without a rule or an owner gets this key, which sorts after any text.
  const SORTS_LAST = "\uffff";
  // The names are the values of `data-sort` in the table's header. In the address, a minus reverses the order.
  const SORT_KEYS = {
    state: (test) => STATE_ORDER.indexOf(figuresOf(test).state),
    id: (test) => test.id,
    rate: (test) => figuresOf(test).rate ?? 0,
    seconds: (test) => figuresOf(test).seconds ?? 0,
    action: (test) => rulesOf(test)[0]?.action ?? SORTS_LAST,
    owner: (test) => test.owner || SORTS_LAST,
  };
  const sortButtons = document.querySelectorAll("[data-sort]");
  let rowLimit = ROWS_PER_PAGE;

  // On a narrow screen the table has no columns, and page.css shows the label in front of the text.
  function labelledCell(label, className, text) {
    const cell = element("td", { className }, text);
    if (text && label) cell.dataset.label = label;
    return cell;
  }

  function describeRule(rule) {
    const notes = [rule.group && "grouped", rule.flag].filter(Boolean);
    return notes.length ? `${rule.action} (${notes.join(", ")})` : rule.action;
  }

  function tableRow(test) {
    const figures = figuresOf(test);
    // The row merges the strips of all platforms by time, unless the reader has chosen one platform. The results of
    // a test without spans have no times, so we take the latest of each platform in turn.
    const timed = stripsOf(test).flatMap((strip) => resultsOf(strip).map((result, position, all) =>
      ({ ...result, time: result.run?.number ?? position - all.length })));
    const results = timed.sort((a, b) => a.time - b.time).slice(-RESULTS_IN_ROW);
    const latestError = errorsOf(test)[0]?.error.split("\n")[0];
    return element("tr", {},
      element("td", {}, stateBadge(figures.state), platformsWithState(test)),
      element("td", {},
        element("a", { className: "id", href: addressWith({ test: test.id }) }, test.id),
        latestError && element("code", { className: "error" }, latestError)),
      element("td", {}, resultStrip(results)),
      labelledCell("flakes", "number", figures.rateText),
      labelledCell("lost", "number", figures.secondsText),
      labelledCell("rule", "", rulesOf(test).map(describeRule).join(", ")),
      labelledCell("", "quiet", test.owner));
  }

  // Name the platforms on which a test has its state, unless that is all of those that ran it.
  function platformsWithState(test) {
    const platforms = stripsOf(test).map(([platform]) => platform);
    const alike = platforms.filter((platform) => shared(test.figures[platform]).state === figuresOf(test).state);
    return alike.length < platforms.length && element("span", { className: "where quiet" }, ` on ${alike.join(", ")}`);
  }

  // Return the group of tests that the address names, as `[title, indexes into data.tests]`.
  function chosenGroup() {
    const groups = [data.groups[view.platform], data.groups[""]].find((each) => Object.hasOwn(each, view.group));
    return groups?.[view.group] ?? ["a group that this report does not have", []];
  }

  // Return the tests that match the search box and the menus, among `candidates`.
  function matchingTests(candidates) {
    const words = view.search.toLowerCase().split(/\s+/).filter(Boolean);
    // Someone who asks for certain tests wants to find them even if they are healthy, so that lifts the default
    // filter. It is also lifted if it would leave the table empty.
    const isLifted = view.state === "notable"
      && (words.length > 0 || view.group || !candidates.some(STATE_FILTERS.notable.matches));
    const hasAllWords = (text) => words.every((word) => text.includes(word));
    return candidates.filter((test) => (isLifted || STATE_FILTERS[view.state].matches(test))
      && (!view.owner || ownersOf(test).includes(view.owner))
      && (!words.length || hasAllWords(searchTextOf(test))));
  }

  function sorted(found) {
    const key = SORT_KEYS[view.sort.replace(/^-/, "")];
    const sign = view.sort.startsWith("-") ? -1 : 1;
    const keyed = found.map((test) => [key(test), test]);
    return keyed.sort(([a], [b]) => sign * ((a > b) - (a < b))).map(([, test]) => test);
  }

  function drawTable() {
    const onPlatform = tests.filter(figuresOf);
    const [groupTitle, members] = chosenGroup();
    const candidates = view.group ? [...new Set(members)].map((index) => tests[index]).filter(figuresOf) : onPlatform;
    const found = sorted(matchingTests(candidates));
    byId("rows").replaceChildren(...found.slice(0, rowLimit).map(tableRow));
    byId("more").hidden = found.length <= rowLimit;
    byId("group").hidden = !view.group;
    byId("group").firstChild.textContent = `Only the tests of: ${groupTitle}`;
    const total = `${onPlatform.length.toLocaleString("en")} tests${view.platform && ` on ${view.platform}`}`;
    byId("found").textContent = found.length
      ? `${found.length.toLocaleString("en")} of ${total}`
      : `None of ${total} matches. Try fewer words, or the state “All”.`;
    for (const option of byId("state").options) {
      const { label, matches } = STATE_FILTERS[option.value];
      option.textContent = `${label} (${candidates.filter(matches).length.toLocaleString("en")})`;
    }
    for (const button of sortButtons) {
      const directions = { [button.dataset.sort]: "ascending", [`-${button.dataset.sort}`]: "descending" };
      button.parentNode.ariaSort = directions[view.sort] ?? null;
    }
  }

  function sortByColumn(column) {
    // The columns of numbers start with the largest.
    const [first, second] = ["rate", "seconds"].includes(column) ? [`-${column}`, column] : [column, `-${column}`];
    goTo({ sort: view.sort === first ? second : first }, "sort");
  }

  function showMoreRows() {
    const firstNewRow = rowLimit;
    rowLimit += ROWS_PER_PAGE;
    drawTable();
    byId("rows").children[firstNewRow].querySelector("a").focus();
  }

  // ---- The dialog with one test's details

  const dialog = byId("detail");
  const commandBox = (command) => element("div", { className: "command" },
    element("code", {}, command), element("button", { type: "button" }, "Copy"));
  const section = (title, parts) => (parts.length ? [element("h3", {}, title), parts] : []);
  const factList = (facts) => element("dl", {}, facts.map(([label, text, url]) =>
    [element("dt", {}, label), element("dd", {}, linkOrText(url, text))]));
  const findingPart = ([line, facts]) => [element("p", {}, line), facts.length ? factList(facts) : []];
  const stepPart = ([text, command]) => [element("p", { className: "step" }, text), command ? commandBox(command) : []];

  // Return one of a test's distinct errors. Only the traceback of the latest error starts out open.
  function errorPart({ error, count, run, repro, traceback }, position) {
    return element("div", { className: "error-section" },
      element("code", { className: "error" }, error || "The reports of that run do not give the error."),
      element("p", { className: "quiet" }, `In ${count} ${count === 1 ? "run" : "runs"}, last at `,
        linkOrText(run.url, describeRun(run))),
      repro && commandBox(repro),
      shared(traceback) && element("details", { open: position === 0 },
        element("summary", {}, "Traceback"), element("pre", { tabIndex: 0 }, shared(traceback))));
  }

  function ruleSection(rule) {
    const fields = rule.fields.filter(([name]) => name !== "action");
    const [aboutGroup, group] = rule.group ?? [];
    return section(`Rule: ${rule.action}`, [
      factList(fields.map(([name, value]) => [name, value, name === "issue" && rule.link])),
      element("p", {}, element("strong", {}, "Release: "), rule.outlook),
      rule.progress.map(([text, value, max]) =>
        element("label", { className: "quiet" }, text, element("progress", { max, value }))),
      group ? element("p", {}, `${aboutGroup}. `, element("a", { href: `#group=${group}` }, "Show them in the table")) : [],
    ]);
  }

  // Return the elements that the dialog shows for the test with this id.
  function dialogContent(id) {
    const closeButton = element("button", { type: "button", onclick: () => dialog.close() }, "Close");
    const header = element("header", {}, element("h2", { id: "detail-title", className: "id" }, id), closeButton);
    const test = tests.find((candidate) => candidate.id === id);
    const onPlatform = view.platform && ` on ${view.platform}`;
    const figures = test && figuresOf(test);
    if (!figures) return [header, element("p", {}, `This report has no such test${onPlatform}.`)];
    const facts = [figures.secondsText && `${figures.secondsText} lost to retries`, test.owner].filter(Boolean);
    // The lines that count the results are in the same order as the strips.
    const results = sharedList(figures.results);
    const strips = stripsOf(test).map((strip, index) =>
      [element("p", { className: "quiet" }, results[index]), resultStrip(resultsOf(strip))]);
    const letters = stripsOf(test).map(([, , each]) => each).join("");
    return [
      header,
      element("p", {}, stateBadge(figures.state), platformsWithState(test),
        element("span", { className: "quiet" }, onPlatform, facts.map((fact) => ` · ${fact}`))),
      section("What happened, and what changed", sharedList(figures.findings).map(findingPart)),
      section("What to do", sharedList(figures.steps).map(stepPart)),
      section("Recent runs, oldest first", strips),
      element("p", { className: "legend quiet" }, legend(letters)),
      section("Errors, latest first", errorsOf(test).map(errorPart)),
      rulesOf(test).map(ruleSection),
    ].flat(Infinity);
  }

  function drawDialog() {
    if (!view.test) {
      dialog.close();
      return;
    }
    dialog.replaceChildren(...dialogContent(view.test));
    if (!dialog.open) dialog.showModal();
    dialog.scrollTop = 0;
  }

  // ---- Keeping the page and the address together

  // This is the address, without its test, for which the table was last drawn.
  let addressOfTable = null;
  // The name of each control is its key in the address.
  const controls = document.querySelectorAll("input, select");

  function draw() {
    view = viewFromAddress();
    for (const control of controls) {
      // Setting the same text again would disturb someone who is typing.
      if (control.value !== view[control.name]) control.value = view[control.name];
    }
    // Another platform has other cards, which must not move the menu that the reader is using.
    const top = document.activeElement.getBoundingClientRect().top;
    for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== view.platform;
    if (document.activeElement.name === "platform") scrollBy(0, document.activeElement.getBoundingClientRect().top - top);
    // Opening or closing a test leaves the table alone, so that the reader's place and focus are kept.
    if (addressOfTable !== addressWith({ test: "" })) {
      addressOfTable = addressWith({ test: "" });
      rowLimit = ROWS_PER_PAGE;
      drawTable();
    }
    drawDialog();
  }

  // Follow a link to a test or to a group of tests. Such a link keeps the platform that is chosen.
  function followLink(event) {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const target = new URLSearchParams(link.hash.slice(1));
    if (target.has("test")) {
      goTo({ test: target.get("test") }, "test");
    } else {
      goTo({ ...DEFAULT_VIEW, platform: view.platform, group: target.get("group") }, "group");
      showTable();
    }
  }

  function showTable() {
    byId("tests").focus();
    byId("tests").scrollIntoView();
  }

  // A link from elsewhere may lead straight to a test. We put the same view without the test before it, so that
  // Back closes the dialog as it does for a test that was opened here.
  function followAddress() {
    view = viewFromAddress();
    if (view.test && history.state !== "test") {
      const address = location.hash;
      history.replaceState(null, "", addressWith({ test: "" }));
      history.pushState("test", "", address);
    }
    draw();
  }

  for (const value of Object.keys(STATE_FILTERS)) byId("state").append(element("option", { value }));
  const owners = [...new Set(tests.flatMap(ownersOf))].sort();
  byId("owner").append(...owners.map((value) => element("option", { value }, value)));
  byId("legend").append(...legend(Object.keys(RESULT_NAMES).join("")));

  for (const control of controls) {
    control.addEventListener("input", () => goTo({ [control.name]: control.value }, control.name));
  }
  for (const button of sortButtons) button.addEventListener("click", () => sortByColumn(button.dataset.sort));
  byId("group").querySelector("button").addEventListener("click", () => goTo({ group: "" }, "group"));
  byId("more").addEventListener("click", showMoreRows);
  document.addEventListener("click", followLink);
  // Closing the dialog undoes the step that opened it, and so adds nothing to the browser's history.
  dialog.addEventListener("close", () => {
    if (!dialog.open && view.test) history.back();
  });
  // A click on the backdrop closes the dialog. The browser reports it as a click on the dialog, outside its box.
  dialog.addEventListener("click", (event) => {
    const box = dialog.getBoundingClientRect();
    const isOutside = event.x < box.left || event.x > box.right || event.y < box.top || event.y > box.bottom;
    if (event.target === dialog && isOutside) dialog.close();
  });
  addEventListener("popstate", followAddress);

  followAddress();
  // The sender of a link with a search or a filter was looking at the table.
  const isFirstVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  if (isFirstVisit && addressWith({ platform: "", test: "" }) !== "#") byId("tests").scrollIntoView();
})();
