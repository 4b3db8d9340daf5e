export interface Body {
  type: string;
  bytes: Uint8Array<ArrayBuffer>;
}

/** An order of about `size` bytes. Its members are unsorted, as a client would send them. */
export function createJsonBody(size: number): Body {
  const order = {
    amount: 1999,
    currency: "usd",
    customer: "cus_8Hq2LmZ0",
    description: "Order 1042",
    capture: true,
  };
  const createLine = (index: number): object => ({
    sku: `SKU-${index * 7919}`,
    quantity: index % 9 + 1,
    price: index % 977 / 4,
    note: "Gift wrap, café",
  });
  const lines = Array.from(
    { length: Math.floor((size - 100) / 75) },
    (_, index) => createLine(index),
  );
  const text = JSON.stringify(lines.length ? { ...order, lines } : order);
  return { type: "application/json", bytes: new TextEncoder().encode(text) };
}

function createBinaryBody(size: number): Body {
  const bytes = new Uint8Array(size);
  for (let offset = 0; offset < size; offset += 65_536) {
    crypto.getRandomValues(bytes.subarray(offset, offset + 65_536));
  }
  return { type: "application/octet-stream", bytes };
}

function createMultipartBody(size: number): Body {
  const encoder = new TextEncoder();
  const head = encoder.encode(
    '--b0undary\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n',
  );
  const tail = encoder.encode("\r\n--b0undary--\r\n");
  const bytes = createBinaryBody(size).bytes;
  bytes.set(head);
  bytes.set(tail, size - tail.length);
  return { type: "multipart/form-data; boundary=b0undary", bytes };
}

export const BODY_FACTORIES: Record<string, (size: number) => Body> = {
  JSON: createJsonBody,
  bytes: createBinaryBody,
  multipart: createMultipartBody,
};
