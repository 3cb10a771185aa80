// A loopback npm registry that serves the tarballs in the working folder. It prints its address.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import http from "node:http";

const replies = new Map();
const server = http.createServer((request, response) => {
  const body = replies.get(request.url);
  response.writeHead(body ? 200 : 404).end(body ?? "{}");
});

server.listen(0, "127.0.0.1", () => {
  const address = `http://127.0.0.1:${server.address().port}`;
  for (const file of fs.readdirSync(".")) {
    const manifest = JSON.parse(execFileSync("tar", ["-xzOf", file, "package/package.json"]));
    const { name, version } = manifest;
    const versions = { [version]: { ...manifest, dist: { tarball: `${address}/${file}` } } };
    replies.set(`/${name}`, JSON.stringify({ name, versions, "dist-tags": { latest: version } }));
    replies.set(`/${file}`, fs.readFileSync(file));
  }
  console.log(address);
});

process.stdin.on("end", () => process.exit()).resume();
