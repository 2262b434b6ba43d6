// The text on a page that lies over other text, or that is cut off with no way to scroll to it.
() => {
  const SLACK = 2;
  const parentOf = (node) => node.parentElement ?? node.getRootNode().host;
  const faults = [], lines = [];

  function* textsIn(root) {
    for (const node of root.childNodes) {
      if (node.nodeType === Node.TEXT_NODE && node.data.trim()) yield node;
      else yield* textsIn(node.shadowRoot ?? node);
    }
  }

  // Returns what can be seen of the box.
  function clip(text, box) {
    let { left, right, top, bottom } = box, scrolls = false;
    for (let around = parentOf(text); around && around !== document.body; around = parentOf(around)) {
      const style = getComputedStyle(around), edge = around.getBoundingClientRect();
      if (style.opacity === "0" || edge.width === 1) return null; // Only for screen readers.
      if (style.overflowX === "visible" || style.display === "contents") continue;
      const isOutside = left < edge.left - SLACK || right > edge.right + SLACK;
      const isBeyond = around.tagName === "svg" && (top < edge.top - SLACK || bottom > edge.bottom + SLACK);
      scrolls ||= /auto|scroll/.test(style.overflowX) && around.dataset.testid !== "stMain";
      if ((isOutside || isBeyond) && !scrolls) faults.push(`cut off: ${text.data.trim()}`);
      [left, right] = [Math.max(left, edge.left), Math.min(right, edge.right)];
      [top, bottom] = [Math.max(top, edge.top), Math.min(bottom, edge.bottom)];
    }
    return { left, right, top, bottom };
  }

  for (const text of textsIn(document.body)) {
    const element = parentOf(text);
    if (!element.checkVisibility({ visibilityProperty: true }) || element.closest("#js-plotly-tester")) continue;
    const range = document.createRange();
    range.selectNodeContents(text);
    // The boxes of slanted labels overlap although their letters do not.
    const turn = element.getScreenCTM?.();
    const isSlanted = turn && Math.abs(turn.a * turn.b) > 0.1;
    for (const box of range.getClientRects()) {
      const seen = box.width && clip(text, box);
      if (seen && !isSlanted) lines.push({ text, ...seen });
    }
  }
  lines.sort((a, b) => a.top - b.top);
  lines.forEach((a, index) => {
    for (let next = index + 1; lines[next]?.top < a.bottom; next++) {
      const b = lines[next];
      const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
      const down = Math.min(a.bottom, b.bottom) - b.top;
      // A line's box is taller than its letters.
      if (a.text !== b.text && across > SLACK && down > 2 * SLACK) {
        faults.push(`overlap: ${a.text.data.trim()} / ${b.text.data.trim()}`);
      }
    }
  });
  return [...new Set(faults)];
}
