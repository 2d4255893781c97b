import { useStreams } from "../data/streams";
import { Fields, useFields, type Place } from "../forms/Fields";
import { useForm } from "../forms/form";
import { counted } from "../ui/format";
import { Notice } from "../ui/States";
import { textOf } from "../yaml/value";

const METHODS = ["POST", "PUT", "PATCH", "GET", "DELETE"];

/** A stream or a table. */
export function StoreForm(place: Place) {
  const kind = place.path.at(-1);
  const field = useFields(place);
  const streams = useStreams().data;
  const name = textOf(useForm().doc.get([...place.path, "name"]));
  const existing = streams?.find((stream) => stream.name === name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "_"));

  function outcome() {
    if (name.includes("{"))
      return <Notice tone="info">The name is filled in for each message, so there can be many {kind}s.</Notice>;
    if (!existing) return <Notice tone="info">This is a new {kind}. It is made when the first message arrives.</Notice>;
    if (existing.kind !== kind) return <Notice tone="warning">A {existing.kind} has this name already.</Notice>;
    return (
      <Notice tone="info">
        This {kind} exists, with {counted(existing.rows, "row")}.
      </Notice>
    );
  }

  return (
    <div className="stack">
      {field("name", "Name", {
        help: `Choose a ${kind}, or name a new one. \`errors_{service}\` takes part of the name from the field \`service\`.`,
        suggestions: streams?.filter((stream) => stream.kind === kind).map((stream) => stream.name) ?? [],
      })}
      {name && streams && outcome()}
      {kind === "table" ? field("mode", "Mode") : field("retention", "Retention", { placeholder: "for ever" })}
      <Fields {...place} except={["name", "mode", "retention"]} more="More settings" />
    </div>
  );
}

export function RemoteForm(place: Place) {
  const field = useFields(place);
  return (
    <div className="stack">
      {field("url", "URL", { placeholder: "https://example.com/ingest" })}
      <div className="columns">
        {field("verb", "Method", { suggestions: METHODS, help: "" })}
        {field("format", "Format", { help: "Without one, each message is a request." })}
      </div>
      {field("headers", "Headers")}
      <Fields {...place} except={["url", "verb", "format", "headers"]} more="More settings" />
    </div>
  );
}
