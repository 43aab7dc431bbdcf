// Drives `ohfw mcp` with the official TypeScript client.
// Usage: node client.mjs OHFW PLUGIN_DIR NEXT_BUILD WORKSPACE
import assert from "node:assert/strict";
import { renameSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const require = createRequire(join(process.env.OHFW_TEST_NPM, "package.json"));
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { ElicitRequestSchema, ToolListChangedNotificationSchema } = require("@modelcontextprotocol/sdk/types.js");
const [command, plugin, nextBuild, cwd] = process.argv.slice(2);

async function connect(capabilities, ...flags) {
  const client = new Client({ name: "test", version: "1" }, { capabilities });
  // Anything on stdout that is not the protocol arrives here.
  client.onerror = (error) => { console.error(error); process.exitCode = 1; };
  await client.connect(new StdioClientTransport({ command, args: ["mcp", "--plugin", plugin, ...flags], env: process.env, cwd }));
  return client;
}
const names = async (client) => (await client.listTools()).tools.map((tool) => tool.name);
async function call(client, name, args) {
  const result = await client.callTool({ name, arguments: args });
  return (result.isError ? "error " : "") + result.content[0].text;
}

const plain = await connect({}, "--builtins");
assert.ok((await names(plain)).includes("execute_bash"));
assert.equal(await call(plain, "execute_bash", { command: "echo hi; false" }), "hi\n[exit code 1]");
assert.match(await call(plain, "greet", { name: "stranger" }), /^error denied.*cannot ask/);
await plain.close();

const client = await connect({ elicitation: {} }, "--watch", "--session", "editor");
assert.deepEqual(await names(client), ["greet", "wait"]);
assert.equal(await call(client, "greet", { name: "world" }), "greet world");
assert.match(await call(client, "greet", {}), /^error invalid_arguments/);
await assert.rejects(call(client, "execute_bash", { command: "true" }), /unknown tool/);

for (const [action, want] of [["accept", /^greet stranger$/], ["decline", /^error denied/]]) {
  client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
    assert.match(params.message, /nobody knows them.*"stranger"/s);
    return action === "accept" ? { action, content: {} } : { action };
  });
  assert.match(await call(client, "greet", { name: "stranger" }), want);
}

const abort = new AbortController();
const waiting = client.callTool({ name: "wait" }, undefined, { signal: abort.signal, onprogress: ({ message }) => abort.abort(message) });
await assert.rejects(waiting, /waiting/);
assert.equal(await call(client, "greet", { name: "again" }), "greet again");

const changed = new Promise((resolve) => client.setNotificationHandler(ToolListChangedNotificationSchema, resolve));
renameSync(nextBuild, join(plugin, "plugin"));
await changed;
assert.deepEqual(await names(client), ["salute", "wait"]);
assert.equal(await call(client, "salute", { name: "world" }), "salute world");
await client.close();
