import { pickItem } from "../support/json.ts";

/** Applies one to three random edits to `text`, which often insert one of `tokens`. */
export function mutateText(text, tokens, random) {
  for (let editCount = 1 + random(3); editCount > 0; editCount--) {
    const start = random(text.length + 1);
    const end = Math.min(text.length, start + random(4));
    const copyStart = random(text.length + 1);
    const insertions = [
      () => "",
      () => pickItem(tokens, random),
      () => pickItem(tokens, random).repeat(random(50) ? 2 : 3000),
      () => String.fromCharCode(random(256)),
      () => text.slice(copyStart, copyStart + random(20)),
    ];
    text = text.slice(0, start) + pickItem(insertions, random)() + text.slice(end);
  }
  return text;
}
