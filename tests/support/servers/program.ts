import { accessSync, constants, existsSync, readdirSync, statSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import process from "node:process";
import { run } from "../command.ts";

const MANAGERS = {
  "apt-get": [["update"], ["install", "-y", "--no-install-recommends"]],
  dnf: [["install", "-y"]],
  apk: [["add"]],
  pacman: [["-S", "--needed", "--noconfirm"]],
  brew: [["install"]],
};
type Manager = keyof typeof MANAGERS;

/** Where a program comes from, unless that is simply a package of the same name. */
interface Source {
  /** The environment variable that may name its directory. */
  variable?: string;
  packages: { default: string } & Partial<Record<Manager, string>>;
}

const REDIS: Source = {
  variable: "REDIS_BIN",
  packages: { default: "redis", "apt-get": "redis-server", pacman: "valkey" },
};
const POSTGRES: Source = {
  variable: "POSTGRES_BIN",
  packages: { default: "postgresql", dnf: "postgresql-server", brew: "postgresql@17" },
};
// Debian's "core" packages have the programs alone, and start no service.
const MARIADB: Source = {
  variable: "MARIADB_BIN",
  packages: { default: "mariadb", "apt-get": "mariadb-server-core", dnf: "mariadb-server" },
};
const MARIADB_TOOLS: Source = {
  ...MARIADB,
  packages: { ...MARIADB.packages, "apt-get": "mariadb-client-core" },
};
const PROCPS: Source = { packages: { default: "procps", dnf: "procps-ng", pacman: "procps-ng" } };
const SOURCES: Record<string, Source | undefined> = {
  "redis-server": REDIS,
  "redis-cli": REDIS,
  initdb: POSTGRES,
  postgres: POSTGRES,
  mariadbd: MARIADB,
  "mariadb-install-db": MARIADB,
  my_print_defaults: MARIADB_TOOLS,
  mariadb: MARIADB_TOOLS,
  pgrep: PROCPS,
  ps: PROCPS,
};

/** Package managers hold a lock, so programs are looked up and installed one at a time. */
let queue: Promise<unknown> = Promise.resolve();

/** The path of a program. A missing one is installed with the system's package manager. */
export function findProgram(name: string): Promise<string> {
  const path = queue.then(() => locateOrInstall(name));
  queue = path.catch(() => {});
  return path;
}

async function locateOrInstall(name: string): Promise<string> {
  const variable = SOURCES[name]?.variable;
  const directory = variable && process.env[variable];
  if (directory) {
    return find(name, [directory]) ?? fail(`${name} is not in ${variable} (${directory})`);
  }
  if (!find(name)) await install(name);
  return find(name) ?? fail(`${name} is still missing after its installation: put it on PATH`);
}

async function install(name: string): Promise<void> {
  const manager = (Object.keys(MANAGERS) as Manager[]).find((manager) => find(manager)) ??
    fail(`${name} is missing and no known package manager is here: install it on PATH`);
  const packages = SOURCES[name]?.packages;
  const pkg = packages?.[manager] ?? packages?.default ?? name;
  const advice = `install the package "${pkg}" with ${manager} and try again`;
  const sudo = manager === "brew" || process.getuid?.() === 0
    ? []
    : [find("sudo") ?? fail(`${name} is missing and there is no sudo: ${advice}`)];

  console.error(`${name} is missing: installing "${pkg}" with ${manager}`);
  const steps = MANAGERS[manager];
  for (const step of steps) {
    const [file, ...args] = [...sudo, "/usr/bin/env", "DEBIAN_FRONTEND=noninteractive"];
    args.push(find(manager)!, ...step, ...(step === steps.at(-1) ? [pkg] : []));
    // Its output goes to stderr, since the caller's stdout may be data.
    await run(file, args, { stdio: ["inherit", 2, 2] }).catch((cause) => {
      // One unreachable repository fails an update, yet the installation may still work.
      if (step === steps.at(-1)) fail(`Could not install ${name}: ${advice}`, cause);
    });
  }
}

function find(name: string, directories = listSearchDirectories()): string | undefined {
  const names = [name, name.replace(/^redis-/, "valkey-")];
  return names.flatMap((name) => directories.map((dir) => resolve(dir, name))).find(isExecutable);
}

function listSearchDirectories(): string[] {
  const homebrew = ["/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew"];
  return [
    ...(process.env.PATH ?? "").split(delimiter).filter(Boolean),
    ...listVersionDirectories("/usr/lib/postgresql", ""),
    ...listVersionDirectories("/usr", "pgsql-"),
    "/usr/sbin",
    ...homebrew.map((prefix) => join(prefix, "bin")),
    ...homebrew.flatMap((prefix) => listVersionDirectories(join(prefix, "opt"), "postgresql")),
  ];
}

/** The `bin` directories of the versions that are installed side by side in `parent`. */
function listVersionDirectories(parent: string, prefix: string): string[] {
  return (existsSync(parent) ? readdirSync(parent) : [])
    .filter((name) => name.startsWith(prefix))
    .sort((a, b) => b.localeCompare(a, "en", { numeric: true }))
    .map((name) => join(parent, name, "bin"));
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

function fail(message: string, cause?: unknown): never {
  throw new Error(message, cause ? { cause } : {});
}
