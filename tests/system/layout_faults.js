// Returns a message for each text node on the page that is hidden, clipped or overlaps another.
() => {
  const TOLERANCE_PX = 1;
  const VERTICAL_TOLERANCE_PX = 3;
  const MAX_COMPARED_RECTS = 60;
  // Text that may be invisible by design. At phone width, cell labels replace the table header.
  const IGNORED_SELECTOR = "option, details:not([open]), thead:not(.sortable *)";

  const faults = [], previousRects = [];
  const viewportWidth = document.documentElement.clientWidth;
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, text = node.data.trim(), parent = node.parentElement;
    if (!text || parent.closest(IGNORED_SELECTOR)) continue;
    const range = document.createRange();
    range.selectNodeContents(node);
    const rects = [...range.getClientRects()].filter((rect) => rect.width > 0);
    const containerRect =
      parent.closest("svg, .card")?.getBoundingClientRect() ?? { left: 0, right: viewportWidth };
    const minLeft = containerRect.left - TOLERANCE_PX;
    const maxRight = Math.min(containerRect.right, viewportWidth) + TOLERANCE_PX;
    if (!rects.length) faults.push(`hidden: ${text}`);
    for (const rect of rects) {
      if (rect.left < minLeft || rect.right > maxRight) faults.push(`clipped: ${text}`);
      const hasOverlap = previousRects.slice(-MAX_COMPARED_RECTS).some((other) =>
        Math.min(rect.right, other.right) - Math.max(rect.left, other.left) > TOLERANCE_PX &&
        Math.min(rect.bottom, other.bottom) - Math.max(rect.top, other.top) > VERTICAL_TOLERANCE_PX);
      if (hasOverlap) faults.push(`overlapping: ${text}`);
      previousRects.push(rect);
    }
  }
  return faults;
}
