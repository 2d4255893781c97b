import { createContext, use } from "react";
import type { Me } from "./api/types";
import type { Schema } from "./schema/field";

export const Session = createContext<Me & { schema: Schema }>({ role: "viewer", version: "", schema: {} });

export const useSchema = (): Schema => use(Session).schema;

export const useCanEdit = (): boolean => use(Session).role !== "viewer";
