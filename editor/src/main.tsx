import { createRoot } from "react-dom/client";
import { adoptLinkedToken } from "./api/token";
import { App } from "./App";
import "./styles/index.css";

adoptLinkedToken();
// A login link that is pasted into an open tab changes only the hash, which loads nothing.
addEventListener("hashchange", (event) => {
  if (!adoptLinkedToken()) return;
  event.stopImmediatePropagation();
  location.reload();
});
createRoot(document.getElementById("root")!).render(<App />);
