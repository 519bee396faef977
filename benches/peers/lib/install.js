// Installs packages into the cache folder, once per list of names.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

const cache = process.env.PEERS_CACHE ?? join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "fermata-peers");
/** @param {string} command @param {string[]} args */
const exec = (command, ...args) => execFileSync(command, args, { stdio: ["ignore", 2, 2] });

/** @param {string} name @param {string[]} packages @param {(folder: string) => void} install */
function ensure(name, packages, install) {
  const folder = join(cache, name);
  const stamp = `${folder}.installed`;
  if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== packages.join()) {
    mkdirSync(cache, { recursive: true });
    install(folder);
    writeFileSync(stamp, packages.join());
  }
  return folder;
}

/** @param {string} name @param {string[]} packages */
export const npm = (name, packages) =>
  ensure(name, packages, (folder) =>
    exec(
      "npm",
      "install",
      "--ignore-scripts",
      "--no-audit",
      "--no-fund",
      "--no-package-lock",
      "--prefix",
      folder,
      ...packages,
    ),
  );

export function python() {
  const packages = readFileSync(new URL("../requirements.txt", import.meta.url), "utf8")
    .trim()
    .split("\n");
  const venv = ensure("python", packages, (folder) => {
    exec("python3", "-m", "venv", folder);
    exec(join(folder, "bin/pip"), "install", "--quiet", "--disable-pip-version-check", ...packages);
  });
  return { python: join(venv, "bin/python") };
}

/** @param {string} name @param {string[]} packages */
export const conda = (name, packages) =>
  ensure(name, packages, (folder) =>
    exec("micromamba", "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge", ...packages),
  );
