import { useId, type ReactNode } from "react";
import { Prose } from "../ui/Prose";
import { samePath, type Path } from "../yaml/value";
import { useForm } from "./form";

export interface Wiring {
  id: string;
  "aria-describedby": string;
  "aria-invalid": boolean;
}

interface Props {
  path: Path;
  label: string;
  help?: string;
  required?: boolean;
  /** For several controls under one name. */
  group?: boolean;
  children: (wiring: Wiring) => ReactNode;
}

/** A control with its name, its description and what `validate` says of it. */
export function Labelled({ path, label, help, required, group, children }: Props) {
  const id = useId();
  const { problems, readOnly } = useForm();
  const own = problems.filter((problem) => samePath(problem.path, path));
  const Name = group ? "span" : "label";
  return (
    <fieldset className="field" disabled={readOnly} {...(group ? { "aria-label": label } : { role: "none" })}>
      <div>
        <Name className="name" htmlFor={group ? undefined : id}>
          {label}
        </Name>
        {required && <span className="required">required</span>}
      </div>
      {children({
        id,
        "aria-describedby": `${id}-help`,
        "aria-invalid": own.some(({ severity }) => severity === "error"),
      })}
      <div id={`${id}-help`} className="help">
        {own.map(({ severity, message }) => (
          <p key={message} className={severity}>
            {message}
          </p>
        ))}
        {help && (
          <p>
            <Prose text={help} />
          </p>
        )}
      </div>
    </fieldset>
  );
}
