/** A byte order mark and Windows line ends are taken off for editing, and put back for saving. */

const BOM = "\ufeff";

export function forEditing(file: string): string {
  const text = file.startsWith(BOM) ? file.slice(1) : file;
  return isWindows(file) ? text.replaceAll("\r\n", "\n") : text;
}

export function forSaving(text: string, file: string): string {
  return (file.startsWith(BOM) ? BOM : "") + (isWindows(file) ? text.replace(/\r?\n/g, "\r\n") : text);
}

const isWindows = (file: string): boolean => file.includes("\r\n") && !/(?<!\r)\n/.test(file);
