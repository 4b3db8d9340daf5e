// Counts the tests in a JUnit report, the one format that all three runtimes write.

export interface Counts {
  passed: number;
  failed: number;
  skipped: number;
}

/** A test's name, and its element's content. Node does not escape ">" in an attribute. */
const TEST_CASE = /<testcase name="([^"]*)"(?:[^">]|"[^"]*")*?(?:\/>|>(.*?)<\/testcase>)/gs;
/** Deno lists a group as a test too, and prefixes each member with its name. */
const GROUP_SEPARATOR = " &gt; ";

export function countTests(report: string): Counts {
  const cases = [...report.matchAll(TEST_CASE)];
  const counts = { passed: 0, failed: 0, skipped: 0 };
  for (const [, name, content = ""] of cases) {
    const isGroup = cases.some(([, other]) => other.startsWith(name + GROUP_SEPARATOR));
    if (isGroup) continue;
    if (/<(failure|error)\b/.test(content)) counts.failed++;
    else if (/<skipped\b/.test(content)) counts.skipped++;
    else counts.passed++;
  }
  return counts;
}
