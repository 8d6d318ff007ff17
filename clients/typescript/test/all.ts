import "./ai-sdk.js";
import "./calls.js";
import "./completions.js";
import "./contexts.js";
import "./handoffs.js";
