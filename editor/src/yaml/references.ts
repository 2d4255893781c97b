/** `${VAR}` and `${VAR:default}`, matched as in streamproc/config/variables.py. */

const REFERENCE = /\$\{\{[\w.]+(?::[^}\n]*)?\}\}|\$\{[\w.]+(?::(?:\$\{[^}\n]+\}|[^}\n])*)?\}/g;
const PRIVATE_USE = 0xf700;

const shifted = (by: number) => (char: string) => String.fromCharCode(char.charCodeAt(0) + by);

/** Hides from the parser what it would take for structure inside `[ ]`. Every offset stays where it was. */
export function mask(text: string): string {
  return text.replace(REFERENCE, (reference) => reference.replace(/[{}[\],:#?]/g, shifted(PRIVATE_USE)));
}

export function unmask(text: string): string {
  return text.replace(/[\uf77b\uf77d\uf75b\uf75d\uf72c\uf73a\uf723\uf73f]/g, shifted(-PRIVATE_USE));
}
