// Builds the package. Installed from a checkout's folder, it has not been given its own tools yet.
import { execSync } from "node:child_process";
import { existsSync } from "node:fs";

const run = (command) => execSync(command, { stdio: ["ignore", 2, 2] });
if (!existsSync("node_modules/typescript")) run("npm ci --prefix . --include=dev --ignore-scripts --no-dry-run");
run("node node_modules/typescript/bin/tsc");
