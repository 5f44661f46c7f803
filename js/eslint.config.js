import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["dist", "example/page.js"] },
  js.configs.recommended,
  ...typescript.configs.strict,
  { files: ["test/**"], languageOptions: { globals: globals.node } },
];
