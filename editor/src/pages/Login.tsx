import { useId, useState } from "react";
import { api } from "../api/api";
import { useAction } from "../api/hooks";
import { keepToken } from "../api/token";
import { Button } from "../ui/Button";
import logo from "../ui/logo.svg";
import { Notice } from "../ui/States";

const UNKNOWN = "The server does not know that token.";

interface Props {
  /** A token was tried already. */
  refused?: boolean;
  onEnter: () => void;
}

export function LoginPage(props: Props) {
  return (
    <main className="login">
      <div className="stack">
        <img src={logo} alt="" width={40} height={40} />
        <h1>Log in to streamproc</h1>
        <p className="muted">
          Open the link that <code>streamproc serve</code> printed when it started, or enter a token.
        </p>
        <LoginForm {...props} />
      </div>
    </main>
  );
}

export function LoginForm({ refused, onEnter }: Props) {
  const [typed, setTyped] = useState("");
  const id = useId();
  const { error, pending, run } = useAction(async () => {
    // A whole login link will do too.
    const token = typed.trim().replace(/^.*#token=/, "");
    if (/[^ -~]/.test(token)) throw new Error(UNKNOWN);
    keepToken(token);
    await api.me();
    onEnter();
  });
  const fault = error ? (error.status === 401 ? UNKNOWN : error.message) : refused && !typed && UNKNOWN;

  return (
    <form
      className="stack"
      onSubmit={(event) => {
        event.preventDefault();
        run();
      }}
    >
      <div className="field">
        <label className="name" htmlFor={id}>
          Token
        </label>
        <input
          id={id}
          type="password"
          autoComplete="current-password"
          required
          autoFocus
          value={typed}
          onChange={({ target }) => setTyped(target.value)}
        />
      </div>
      {fault && <Notice tone="error">{fault}</Notice>}
      <Button look="primary" type="submit" busy={pending}>
        Log in
      </Button>
    </form>
  );
}
