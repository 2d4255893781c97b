/** The bearer token, kept for as long as the tab is open. */

const KEY = "streamproc.token";

export const token = (): string | null => sessionStorage.getItem(KEY);

export const keepToken = (value: string): void => sessionStorage.setItem(KEY, value);

export const forgetToken = (): void => sessionStorage.removeItem(KEY);

/** Takes the token out of a login link, so that it stays neither in the address bar nor in the history. */
export function adoptLinkedToken(): boolean {
  const linked = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (!linked) return false;
  keepToken(linked);
  history.replaceState(null, "", "#/");
  return true;
}
