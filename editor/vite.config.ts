import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { defineConfig, type Plugin } from "vite";

const FONTS = ["@fontsource-variable/inter", "@fontsource-variable/jetbrains-mono"];

/** tests/editor/test_built_files.py computes the same digest, to notice a stale build without Node.js. */
function sourceDigest(): string {
  const sources = readdirSync("src", { recursive: true, encoding: "utf8" })
    .map((name) => `src/${name.replaceAll("\\", "/")}`)
    .filter((path) => statSync(path).isFile() && /(?<!\.test)\.(tsx?|css|svg)$/.test(path));
  const digest = createHash("sha256");
  for (const path of [...sources, "index.html", "package-lock.json", "vite.config.ts"].sort()) {
    digest.update(`${path}\n${readFileSync(path, "utf8").replaceAll("\r\n", "\n")}`);
  }
  return `${digest.digest("hex")}\n`;
}

/** Vite's own list of licences covers only packages that bring code. */
function fontLicences(): string {
  return FONTS.map((font) => `## ${font}\n\n${readFileSync(`node_modules/${font}/LICENSE`, "utf8")}`).join("\n");
}

const records: Plugin = {
  name: "records",
  generateBundle() {
    this.emitFile({ type: "asset", fileName: "source.sha256", source: sourceDigest() });
    this.emitFile({ type: "asset", fileName: "assets/licenses-fonts.txt", source: fontLicences() });
  },
};

export default defineConfig({
  base: "./",
  plugins: [records],
  build: {
    outDir: "../streamproc/server/editor",
    emptyOutDir: true,
    assetsInlineLimit: 0,
    license: { fileName: "assets/licenses.txt" },
    chunkSizeWarningLimit: 800,
    rolldownOptions: {
      // Directives such as "use client" mean nothing to a page without a server side.
      checks: { moduleLevelDirective: false },
      output: {
        // Libraries change seldom, so in files of their own they are neither downloaded nor committed again.
        codeSplitting: {
          groups: [
            { name: "codemirror", test: /node_modules[\\/]@(codemirror|lezer)/ },
            { name: "libraries", test: /node_modules[\\/](?!lucide)/ },
          ],
        },
      },
    },
  },
});
