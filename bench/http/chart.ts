const PANEL_WIDTH = 400;
const LABEL_WIDTH = 140;
const MAX_BAR_WIDTH = 210;
const ROW_HEIGHT = 20;

export interface Bar {
  panel: string;
  label: string;
  /** The speed as a multiple of the rival's. */
  ratio: number;
}

/** An SVG with a bar chart for each panel. A vertical line marks the rival's speed. */
export function renderChart(bars: Bar[]): string {
  const unitWidth = MAX_BAR_WIDTH / Math.max(1, ...bars.map(({ ratio }) => ratio));
  const panels = [...Map.groupBy(bars, ({ panel }) => panel)];
  const height = (panels[0]![1].length + 2) * ROW_HEIGHT;
  const rivalX = LABEL_WIDTH + Math.round(unitWidth);

  const groups = panels.map(([title, panelBars], index) => {
    const rows = panelBars.map(({ label, ratio }, row) => {
      const y = (row + 1.5) * ROW_HEIGHT;
      const length = Math.round(ratio * unitWidth);
      const valueX = Math.max(LABEL_WIDTH + length, rivalX) + 4;
      return `<text x="${LABEL_WIDTH - 6}" y="${y + 11}" text-anchor="end">${label}</text>
<rect x="${LABEL_WIDTH}" y="${y}" width="${length}" height="14" fill="#2563eb"/>
<text x="${valueX}" y="${y + 11}">${ratio.toFixed(2)}×</text>`;
    });
    return `<g transform="translate(${index % 2 * PANEL_WIDTH} ${(index >> 1) * height})">
<text x="${LABEL_WIDTH}" y="${ROW_HEIGHT}" font-weight="bold">${title}: speed, rival = 1</text>
${rows.join("\n")}
<path d="M${rivalX} ${1.25 * ROW_HEIGHT}V${height - ROW_HEIGHT / 2}" stroke="#111827"/>
</g>`;
  });
  const size = `width="${2 * PANEL_WIDTH + 20}" height="${Math.ceil(panels.length / 2) * height}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="11">
<rect width="100%" height="100%" fill="white"/>
${groups.join("\n")}
</svg>
`;
}
