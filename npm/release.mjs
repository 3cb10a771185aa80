// What the scripts that pack a release share: the crate's facts, and their arguments.

import fs from "node:fs";
import { fileURLToPath } from "node:url";

export const PLATFORMS = ["darwin-arm64", "darwin-x64", "linux-arm64", "linux-x64", "win32-x64"];

/** The path of a file of this repository. */
export const source = (name) => fileURLToPath(new URL(`../${name}`, import.meta.url));

const manifest = fs.readFileSync(source("Cargo.toml"), "utf8");
export const [name, version, description, license] = ["name", "version", "description", "license"].map(
  (key) => manifest.match(new RegExp(`^${key} = "(.*)"`, "m"))[1],
);

/** Reads `FOLDER PLATFORM=BINARY...`, and makes the folder. */
export function buildsIn([, script, folder, ...pairs]) {
  const builds = pairs.map((pair) => pair.split(/=(.*)/s));
  const isUsable = ([platform, binary]) => PLATFORMS.includes(platform) && fs.existsSync(binary);
  if (builds.length === 0 || !builds.every(isUsable)) {
    console.error(`usage: node ${script} FOLDER PLATFORM=BINARY...`);
    console.error(`Each binary must exist. The platforms are ${PLATFORMS.join(", ")}.`);
    process.exit(2);
  }
  fs.mkdirSync(folder, { recursive: true });
  return { folder, builds };
}
