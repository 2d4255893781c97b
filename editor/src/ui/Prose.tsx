/** A description from the schema. Of its Markdown, code is shown as code and a link as its words. */
export function Prose({ text }: { text: string }) {
  const parts = text.replace(/\[([^\]]+)\]\([^)]+\)/g, "$1").split("`");
  return parts.map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part));
}
