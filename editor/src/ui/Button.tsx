import { LoaderCircle, type LucideIcon } from "lucide-react";
import type { ComponentProps } from "react";

interface Props extends ComponentProps<"button"> {
  icon?: LucideIcon;
  look?: "primary" | "danger" | "quiet";
  busy?: boolean;
  /** Like `disabled`, but the button keeps the focus that it has. */
  idle?: boolean;
}

export function Button({ icon, look, busy, idle, onClick, className = "", children, ...rest }: Props) {
  const Icon = busy ? LoaderCircle : icon;
  return (
    <button
      type="button"
      className={`button ${look ?? ""} ${className}`}
      aria-disabled={busy || idle}
      onClick={busy || idle ? undefined : onClick}
      {...rest}
    >
      {Icon && <Icon className={busy ? "spin" : undefined} />}
      {children}
    </button>
  );
}

export function IconButton({ label, className = "", ...rest }: Props & { icon: LucideIcon; label: string }) {
  return <Button look="quiet" className={`icon ${className}`} aria-label={label} title={label} {...rest} />;
}
