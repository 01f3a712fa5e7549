// Sphinx's search, fed the passages of cmbnb/book/search.py. Sphinx stems, matches and marks the
// words. It does not rank, drops numbers and fetches its excerpts, so those three are done here.
(() => {
  const MATH = /(\\\(.*?\\\))/;
  const stemmer = new Stemmer();
  const known = new Map();
  const stem = (word) => known.get(word) ?? known.set(word, stemmer.stemWord(word)).get(word);

  // "α₃", "alpha_3" and TeX's "\alpha_{3}" are the same two words, and "10.5" is one.
  const words = (text) =>
    text
      .replace(/\\(math[a-z]+|text|operatorname|left|right)\b|['’]s\b/g, " ")
      .replace(/[^\0-\x7f]/gu, (c) => (c in BOOK.letters ? ` ${BOOK.letters[c]} ` : c))
      .normalize("NFKD")
      .replace(/\p{M}/gu, "")
      .toLowerCase()
      .match(/[\p{L}\d]+(\.\d+)*/gu) ?? [];
  const stems = (text) => words(text).map(stem);
  const count = (phrase, text) =>
    text.filter((_, start) => phrase.every((word, i) => text[start + i] === word)).length;

  const passages = BOOK.pages.flatMap((page) =>
    page.passages.map((passage) => {
      // An equation's text belongs to its section, and serves here only as an excerpt.
      const body = passage.anchor.startsWith("equation-") ? "" : passage.text;
      const fields = { ...passage, text: body, chapter: page.title };
      const names = ["title", "text", "stressed", "names", "chapter"];
      const stemmed = Object.fromEntries(names.map((name) => [name, stems(fields[name])]));
      const defines = BOOK.defined[`${page.address}#${passage.anchor}`] ?? [];
      return { ...passage, page, stemmed, defines: defines.map((name) => `${stems(name)}`) };
    }),
  );

  // The prefix makes Sphinx insist on short words, and complete a word only from its start.
  const term = (word) => `: ${word}`;
  const terms = {};
  passages.forEach(({ stemmed: { title, text, names } }, place) => {
    for (const word of new Set([...title, ...text, ...names])) (terms[term(word)] ??= []).push(place);
  });
  const places = [...passages.keys()];
  Search.setIndex({ terms, titleterms: {}, docnames: places, titles: [], filenames: [] });

  function score({ anchor, page, stemmed, defines }, phrase, keys) {
    const { title, text, stressed, names, chapter } = stemmed;
    const share = (field) => keys.filter((key) => field.includes(key)).length / keys.length;
    const numbered = keys.some((key) => /\d/.test(key));
    if (numbered && share(names) === 1) return 100;
    if (anchor.startsWith("equation-")) return 0;
    // BM25's saturation: a word counts for less each time, and for less in a long passage.
    const density = (words) => {
      const n = count(words, text);
      return n / (n + 1 + text.length / 200);
    };
    let points = 1 + 8 * density(phrase) + 2 * share(chapter);
    for (const key of keys) points += (3 * density([key])) / keys.length;
    if (count(phrase, stressed)) points += 4;
    if (defines.includes(`${phrase}`)) points += 12;
    // A chapter's opening only announces what its sections explain, unless it is asked for by name.
    const isAsked = 2 * phrase.length > title.length;
    if ((anchor || isAsked) && !names.length) {
      points += 3 * share(title) + (count(phrase, title) ? 4 + (4 * phrase.length) / title.length : 0);
    }
    return page.lookup ? points / 3 : points;
  }

  const add = (parent, tag, properties = {}) =>
    parent.appendChild(Object.assign(document.createElement(tag), properties));

  // A text as words and whole formulae, with the spaces between them.
  const pieces = (text) =>
    text.split(MATH).flatMap((part, i) => (i % 2 ? [part] : part.split(/((?:[^\p{L}\d.]|\.(?!\d))+)/u)));

  function write(parent, parts, isHit = () => false) {
    for (const part of parts) {
      const className = MATH.test(part) ? "math" : "";
      if (isHit(part)) add(parent, "span", { className: `${className} highlighted`, textContent: part });
      else if (className) add(parent, "span", { className, textContent: part });
      else parent.append(part);
    }
  }

  function show(passage, query, phrase, keys) {
    const typed = query.split(/\s+/);
    const isHit = (part) => {
      const found = stems(part);
      if (MATH.test(part)) return count(phrase, found) > 0;
      if (part.length < 3) return /\d/.test(part) && typed.includes(part);
      return keys.some((key) => found[0] === key || (!terms[term(key)] && found[0]?.startsWith(key)));
    };
    const [title, text] = [pieces(passage.title), pieces(passage.text)];
    const hits = [...title, ...text].filter((part) => !MATH.test(part) && isHit(part));
    const symbols = typed.filter((word) => words(word).length > 1 || word in BOOK.letters);
    const marks = new Set([...hits, ...symbols].map((word) => word.toLowerCase()));
    // A figure or an equation is marked whole, and its number means other things on the page.
    const byName = keys.every((key) => passage.stemmed.names.includes(key));
    const search = byName ? "" : `?${new URLSearchParams({ highlight: [...marks].join(" ") })}`;

    const item = add(Search.output, "li");
    const href = passage.page.address + search + (passage.anchor && `#${passage.anchor}`);
    write(add(item, "a", { href }), title);
    if (passage.anchor) write(add(item, "div", { className: "cmbnb-chapter" }), pieces(passage.page.title));
    const first = text.findIndex(isHit);
    const start = first < 30 ? 0 : (first - 20) & ~1;
    const excerpt = [start ? "… " : "", ...text.slice(start, start + 76)];
    if (start + 76 < text.length) excerpt.push(" …");
    write(add(item, "p", { className: "context" }), excerpt, isHit);
  }

  Search.query = (query) => {
    const phrase = stems(query);
    const telling = words(query).filter((word) => !stopwords.has(word)).map(stem);
    const keys = telling.length ? telling : phrase;
    const found = Search.performTermsSearch(new Set(keys.map(term)), new Set())
      .map(([place]) => ({ place, points: score(passages[place], phrase, keys) }))
      .filter(({ points }) => points > 0)
      .sort((a, b) => b.points - a.points || a.place - b.place);
    const best = found.slice(0, 30);
    for (const { place } of best) show(passages[place], query, phrase, keys);
    Search.stopPulse();
    Search.status.textContent = found.length
      ? `Passages found: ${found.length}.${found.length > best.length ? ` These are the best ${best.length}.` : ""}`
      : "No passage has all of these words.";
    MathJax.startup.promise.then(() => MathJax.typesetPromise([Search.output]));
  };
})();
