import { useEffect, useState } from "react";
import { Button } from "./Button";
import { Dialog } from "./Dialog";

interface Question {
  title: string;
  text: string;
  action: string;
  danger?: boolean;
}

type Asked = Question & { resolve: (agreed: boolean) => void };

let show: (asked: Asked) => void;

export const confirm = (question: Question) => new Promise<boolean>((resolve) => show({ ...question, resolve }));

/** Where `confirm` appears. */
export function Confirmations() {
  const [asked, setAsked] = useState<Asked>();
  useEffect(() => void (show = setAsked), []);
  if (!asked) return null;

  const answer = (agreed: boolean) => () => {
    setAsked(undefined);
    asked.resolve(agreed);
  };
  const footer = (
    <>
      <Button onClick={answer(false)}>Cancel</Button>
      <Button look={asked.danger ? "danger" : "primary"} onClick={answer(true)}>
        {asked.action}
      </Button>
    </>
  );
  return (
    <Dialog title={asked.title} onClose={answer(false)} footer={footer}>
      <p>{asked.text}</p>
    </Dialog>
  );
}
