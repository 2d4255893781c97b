import { useId, useState, type FormEvent } from "react";
import { routes } from "../routes";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";

const ID = /^[A-Za-z0-9][\w.-]{0,99}$/;

export function NameDialog({ taken, onClose }: { taken: string[]; onClose: () => void }) {
  const [name, setName] = useState("");
  const form = useId();
  const fault = taken.includes(name)
    ? "A pipeline has this name already."
    : name &&
      !ID.test(name) &&
      "Use up to 100 letters, digits, dots, dashes and underscores. Begin with a letter or a digit.";

  function submit(event: FormEvent) {
    event.preventDefault();
    if (name && !fault) location.hash = routes.create(name);
  }

  const footer = (
    <>
      <Button onClick={onClose}>Cancel</Button>
      <Button look="primary" type="submit" form={form} idle={!name || !!fault}>
        Continue
      </Button>
    </>
  );
  return (
    <Dialog title="New pipeline" footer={footer} onClose={onClose}>
      <form id={form} className="field" onSubmit={submit}>
        <label className="name" htmlFor={`${form}-name`}>
          Name
        </label>
        <input
          id={`${form}-name`}
          autoComplete="off"
          spellCheck={false}
          placeholder="error_rollup"
          aria-invalid={!!fault}
          aria-describedby={`${form}-help`}
          value={name}
          onChange={({ target }) => setName(target.value.trim())}
        />
        <p id={`${form}-help`} className={`help ${fault ? "error" : ""}`} aria-live="polite">
          {fault || `It is saved as ${name || "NAME"}.yaml.`}
        </p>
      </form>
    </Dialog>
  );
}
