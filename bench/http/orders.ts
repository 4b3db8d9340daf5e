// The JSON bodies of the HTTP benchmarks. They are seeded, so every run sends the same bytes.

const SEED = 1042;
const BYTES_PER_LINE = 105;
const NAMES = ["Ada Byron", "Zoë Müller", "José Álvarez", "山田 太郎", "Ольга Ким", "Sam O'Neil"];
const CITIES = ["Leeds", "München", "São Paulo", "東京", "Kraków", "Austin"];
const NOTES = ["Gift wrap, café au lait", 'Leave at the "side" door', "Merci 🎁", "2 × A4\nUrgent"];

/** Each order has from `minLineCount` to `maxLineCount` lines. Its members are not sorted. */
function createOrders(orderCount: number, minLineCount: number, maxLineCount: number): string[] {
  let state = SEED;
  /** Lehmer's generator, with the MINSTD parameters. */
  function drawInteger(min: number, max: number): number {
    state = state * 48_271 % 2_147_483_647;
    return min + state % (max - min + 1);
  }
  const drawItem = <Item>(items: Item[]): Item => items[drawInteger(0, items.length - 1)]!;
  const drawPrice = (): number => drawInteger(50, 99_999) / 100;

  const createLine = (): object => ({
    sku: `SKU-${drawInteger(1, 999_999)}`,
    quantity: drawInteger(1, 9),
    price: drawPrice(),
    image: `https://cdn.example.com/items/${drawInteger(1, 9999)}.png?w=200`,
  });
  const createOrder = (): object => ({
    currency: drawItem(["usd", "eur", "jpy"]),
    amount: drawPrice(),
    customer: {
      name: drawItem(NAMES),
      id: `cus_${drawInteger(1, 2 ** 30).toString(36)}`,
      address: { zip: String(drawInteger(10_000, 99_999)), city: drawItem(CITIES) },
    },
    description: drawItem(NOTES),
    returnUrl: `https://shop.example.com/orders/${drawInteger(1, 999_999)}`,
    coupon: drawItem([null, "SPRING-10"]),
    capture: drawItem([true, false]),
    lines: Array.from({ length: drawInteger(minLineCount, maxLineCount) }, createLine),
  });
  return Array.from({ length: orderCount }, () => JSON.stringify(createOrder()));
}

function createLargeOrders(size: number): string[] {
  const lineCount = Math.floor(size / BYTES_PER_LINE);
  return createOrders(4, lineCount, lineCount);
}

/** For each name, a function that returns the bodies that the requests cycle through. */
export const ORDER_FACTORIES = {
  flat: () =>
    Array.from(
      { length: 250 },
      (_, amount) => JSON.stringify({ amount, currency: "eur", customer: "cus_8Hq2LmZ0" }),
    ),
  varied: () => createOrders(250, 1, 4),
  "100kB": () => createLargeOrders(100_000),
  "1MiB": () => createLargeOrders(1024 * 1024),
} satisfies Record<string, () => string[]>;
