// Packs the launcher, and one package for each binary that is given:
//   node npm/build.mjs FOLDER linux-x64=target/release/understudy [PLATFORM=BINARY ...]

import { execSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";

const PLATFORMS = ["darwin-arm64", "darwin-x64", "linux-arm64", "linux-x64", "win32-x64"];

const source = (name) => fileURLToPath(new URL(name, import.meta.url));
const manifest = fs.readFileSync(source("../Cargo.toml"), "utf8");
const [name, version, description, license] = ["name", "version", "description", "license"].map(
  (key) => manifest.match(new RegExp(`^${key} = "(.*)"`, "m"))[1],
);

const [folder, ...pairs] = process.argv.slice(2);
const builds = pairs.map((pair) => pair.split(/=(.*)/s));
const isUsable = ([platform, binary]) => PLATFORMS.includes(platform) && fs.existsSync(binary);
if (builds.length === 0 || !builds.every(isUsable)) {
  console.error("usage: node npm/build.mjs FOLDER PLATFORM=BINARY...");
  console.error(`Each binary must exist. The platforms are ${PLATFORMS.join(", ")}.`);
  process.exit(2);
}

function pack(fields, programs, texts = {}) {
  const stage = fs.mkdtempSync(path.join(os.tmpdir(), `${name}-`));
  try {
    for (const [file, from] of Object.entries({ ...programs, ...texts, LICENSE: source("../LICENSE") })) {
      fs.copyFileSync(from, path.join(stage, file));
      fs.chmodSync(path.join(stage, file), file in programs ? 0o755 : 0o644);
    }
    const all = { name, version, description, license, ...fields };
    fs.writeFileSync(path.join(stage, "package.json"), `${JSON.stringify(all, null, 2)}\n`);
    const env = { ...process.env, npm_config_pack_destination: path.resolve(folder) };
    execSync("npm pack --loglevel=error", { cwd: stage, env, stdio: "inherit" });
  } finally {
    fs.rmSync(stage, { recursive: true });
  }
}

fs.mkdirSync(folder, { recursive: true });
for (const [platform, binary] of builds) {
  const [system, cpu] = platform.split("-");
  const isWindows = system === "win32";
  pack(
    {
      name: `${name}-${platform}`,
      description: `The ${platform} binary of ${name}`,
      os: [system],
      cpu: isWindows ? [cpu, "arm64"] : [cpu],
      preferUnplugged: true,
    },
    { [isWindows ? "understudy.exe" : "understudy"]: binary },
  );
}
pack(
  {
    bin: { understudy: "understudy.js" },
    engines: { node: ">=18" },
    optionalDependencies: Object.fromEntries(PLATFORMS.map((platform) => [`${name}-${platform}`, version])),
  },
  { "understudy.js": source("understudy.js") },
  { "README.md": source("README.md") },
);
