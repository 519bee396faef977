// What people do in the console. `tests/scenarios/page_in_browser` runs: node stories.js STORY URL

import { play } from "./browser.js";
import * as approvals from "./stories/approvals.js";
import * as sessions from "./stories/sessions.js";
import * as signOn from "./stories/sign-on.js";
import * as texts from "./stories/texts.js";
import * as views from "./stories/views.js";

/** @type {Record<string, () => Promise<void>>} */
const stories = { ...approvals, ...sessions, ...signOn, ...texts, ...views };
await play(stories[process.argv[2]]);
