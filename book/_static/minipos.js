// What a static page needs: folded results, figures that enlarge, and search hits in view.

const hint = (textContent) =>
  Object.assign(document.createElement("span"), { className: "minipos-hint", textContent });

// A "Predict first" box folds the rest of its section, up to the next box, until it is opened.
function foldResults(article) {
  const key = "minipos-show-results";
  const answers = [...article.querySelectorAll(".alert > details")];
  for (const answer of answers) {
    const result = [];
    for (let x = answer.parentElement.nextElementSibling; x; x = x.nextElementSibling) {
      if (x.matches("section, .alert")) break;
      result.push(x);
      x.addEventListener("beforematch", () => (answer.open = true)); // the browser's own search
    }
    const show = () => result.forEach((x) => (x.hidden = answer.open ? false : "until-found"));
    answer.querySelector("summary").textContent = "Show the answer, and the experiment";
    answer.open = localStorage.getItem(key) === "always";
    answer.addEventListener("toggle", show);
    show();

    const always = Object.assign(document.createElement("input"), { type: "checkbox" });
    always.checked = answer.open;
    always.addEventListener("change", () => {
      localStorage.setItem(key, always.checked ? "always" : "");
      for (const other of answers) {
        other.querySelector("input").checked = always.checked;
        other.open = always.checked;
      }
    });
    answer.appendChild(document.createElement("label")).append(always, " Always show answers");
  }
  return () => answers.forEach((answer) => (answer.open = true));
}

function enlargeFigures(article) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.className = "minipos-zoom";
  dialog.innerHTML = "<button>Close</button><img>";
  dialog.addEventListener("click", () => dialog.close());
  for (const figure of article.querySelectorAll("img")) {
    const enlarge = () => {
      Object.assign(dialog.querySelector("img"), { src: figure.src, alt: figure.alt });
      dialog.showModal();
    };
    figure.tabIndex = 0;
    const lastFrame = !figure.nextElementSibling?.matches("img"); // a slider has several
    if (lastFrame) figure.after(hint("Tap the figure to enlarge it."));
    figure.addEventListener("click", enlarge);
    figure.addEventListener("keyup", (event) => event.key === "Enter" && enlarge());
  }
}

// A browser would start a line with the full stop or comma that follows a formula.
function keepPunctuation(article) {
  for (const formula of article.querySelectorAll("span.math")) {
    const text = formula.nextSibling;
    if (!(text instanceof Text) || !/^[.,;:?)]/.test(text.data)) continue;
    text.splitText(1);
    const both = Object.assign(document.createElement("span"), { className: "minipos-unbroken" });
    formula.before(both);
    both.append(formula, text);
  }
}

// A phone shows no scroll bar, so a table that is cut between two columns looks whole.
function markWide(article) {
  const boxes = "div.math, .pst-scrollable-table-container, .cell_output pre";
  const wide = [...article.querySelectorAll(boxes)].filter((x) => x.scrollWidth > x.clientWidth + 1);
  for (const x of wide) {
    const note = hint("Scroll sideways for the rest.");
    if (x.matches(".pst-scrollable-table-container")) x.prepend(note); // a table can be long
    else (x.closest(".output") ?? x).append(note);
  }
}

// Sphinx marks the words that were searched for. Go to the first passage that has the most of them.
function goToSearchHit(article, unfold) {
  const kinds = (x) =>
    new Set([...x.querySelectorAll(".highlighted")].map((hit) => hit.textContent.toLowerCase()));
  const passages = [...article.querySelectorAll("p, li, tr, dt, h2, h3, pre")];
  const best = passages.reduce((a, b) => (kinds(b).size > kinds(a).size ? b : a), passages[0]);
  if (location.hash || !best || !kinds(best).size) return;
  if (best.closest("[hidden]")) unfold();
  for (let x = best.closest("details"); x; x = x.parentElement.closest("details")) x.open = true;
  setTimeout(() => best.scrollIntoView({ block: "center", behavior: "instant" }), 50);
}

document.addEventListener("DOMContentLoaded", () => {
  const article = document.querySelector("article.bd-article");
  if (!article) return;
  const unfold = foldResults(article);
  keepPunctuation(article);
  enlargeFigures(article);
  addEventListener("beforeprint", unfold);
  // A link to a section is a link to its evidence, so that is not left folded.
  const linked = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  linked?.querySelectorAll(":scope > .alert > details").forEach((answer) => (answer.open = true));
  let moved = false;
  for (const sign of ["wheel", "touchmove", "keydown"]) addEventListener(sign, () => (moved = true));
  addEventListener("load", async () => {
    await window.MathJax?.startup?.promise; // typeset equations move everything below them
    await new Promise((done) => setTimeout(done, 100)); // Sphinx marks its hits after a delay
    markWide(article);
    goToSearchHit(article, unfold);
    if (linked && !moved) linked.scrollIntoView({ behavior: "instant" });
  });
});
