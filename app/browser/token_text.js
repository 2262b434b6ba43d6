// Model text goes in through textContent alone, so it is never read as markup.
export default function ({ data, parentElement, setStateValue }) {
  const root = parentElement.querySelector(".tokens");
  const spans = data.pieces.map((piece, position) => {
    const span = document.createElement("span");
    span.textContent = piece.replaceAll("\n", "↵\n");
    span.dataset.position = position;
    span.title = `${position}: ${data.measure} ${data.values[position].toFixed(3)} nats`;
    const strength = Math.min(1, data.values[position] / data.ceiling);
    span.style.backgroundColor = `rgb(${data.colour} / ${0.8 * strength})`;
    span.classList.toggle("selected", position === data.selected);
    return span;
  });
  const fragment = document.createDocumentFragment();
  spans.forEach((span) => fragment.append(span));
  root.replaceChildren(fragment);
  root.onclick = (event) => {
    const position = event.target.dataset.position;
    if (position !== undefined) setStateValue("position", Number(position));
  };

  const legend = parentElement.querySelector(".legend");
  legend.querySelector(".ramp").style.background =
    `linear-gradient(to right, transparent, rgb(${data.colour} / 0.8))`;
  legend.querySelector(".ceiling").textContent =
    `${data.ceiling.toFixed(2)} nats of ${data.measure}. Click a token.`;
}
