// Lets the conformance suite start on Node 20. It imports fs.globSync, which came
// with Node 22, and which its client scenarios never call.
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

if (isMainThread) register(import.meta.url);

const fs = "data:text/javascript,export * from 'node:fs'; export { default } from 'node:fs'; export const globSync = undefined;";

export function resolve(specifier, context, next) {
  const fromSuite = context.parentURL?.includes("/@modelcontextprotocol/conformance/");
  return next(specifier === "fs" && fromSuite ? fs : specifier, context);
}
