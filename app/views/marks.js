// The buttons under a mixed response, which scroll it to its next mark or its previous one.

window.toMark ??= ({ target }) => {
  const { marks, way } = target.dataset;
  if (!marks) return;
  const text = target.closest(".fp-response").querySelector(".fp-text");
  const stops = [...text.querySelectorAll(`.${marks}, .fp-current`)];
  if (way === "Previous") stops.reverse();
  const current = text.querySelector(".fp-current");
  const next = stops[stops.indexOf(current) + 1] ?? stops.find((stop) => stop.classList.contains(marks));
  current?.classList.remove("fp-current");
  next.classList.add("fp-current");
  text.scrollTop += next.getBoundingClientRect().top - text.getBoundingClientRect().top - text.clientHeight / 2;
};
// The app runs this again at each visit to its page, and the same listener is added only once.
document.addEventListener("click", window.toMark);
