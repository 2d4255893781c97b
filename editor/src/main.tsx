import { createRoot } from "react-dom/client";
import { adoptLinkedToken } from "./api/token";
import { App } from "./App";
import "./styles/index.css";

adoptLinkedToken();
createRoot(document.getElementById("root")!).render(<App />);
