// Dialogs: a message in full, and the operators' actions, each of which first says what it will touch.

import { button, facts, h, table } from "./dom.js";
import { capital, counted, indented, number, prose, time } from "./format.js";
import { Fetched, ask, changing, mayAct, search, state } from "./state.js";

const EFFECTS = {
  Retry: ["Waiting ends, and delivery is tried at once. A message that is in doubt is sent again.", "Ended the wait of"],
  Resubmit: ["Resubmitted messages go to the end of the main queue, and are delivered from there.", "Resubmitted"],
  Skip: ["Skipped messages move to the failed queue, and are not sent unless someone resubmits them. The consumer sees a gap in an EOIO stream.", "Skipped"],
  Reroute: ["Messages take the destination, topic and QoS that the agent file now has. A running agent goes by the file that it last loaded.", "Rerouted"],
  Delete: ["Deleted messages cannot be brought back.", "Deleted"],
};

const LABELS = { uuid: "UUID", qos: "QoS", eoio: "EOIO" };

const fetched = new Fetched();

/** `draw` is given the dialog's own state. */
function open(draw) {
  fetched.clear();
  state.dialog = { reason: "", draw };
  state.render();
}

export function closeDialog() {
  fetched.clear();
  state.dialog = null;
  state.render();
}

function notify(text) {
  const notice = (state.notice = { text });
  setTimeout(changing(() => state.notice === notice && (state.notice = null)), 8000);
}

/** `which` names an agent's file, a queue and a filter. */
export function actionButtons(which, label = (verb) => verb, attributes = {}) {
  const offer = (verb) => button(label(verb), () => act(verb, which), { class: verb === "Delete" && "danger", ...attributes });
  return mayAct() && state.view.verbs[which.queue].map(offer);
}

export function show(which) {
  const draw = () => {
    const [message] = fetched.data?.messages ?? [];
    const { payload, position, ...rest } = message ?? {};
    const pairs = Object.entries(rest).map(([name, value]) => [LABELS[name] ?? capital(name.replaceAll("_", " ")), value === null ? null : `${value}`]);
    const absent = fetched.data ? `It is no longer in the ${which.queue} queue.` : (fetched.error ?? "Looking…");
    return [
      h("h2", { id: "dialog-title" }, "Message"),
      message ? [facts(pairs), h("pre.payload", indented(payload ?? ""))] : h("p", absent),
      h("footer", h("div.buttons", message && actionButtons(which)), button("Close", closeDialog, { autofocus: true })),
    ];
  };
  open(draw);
  fetched.load((ask) => search(ask, { ...which, purpose: "show", most: 1 }));
}

/** The frame of every action: a reason, and one button that does it. */
function confirmation(dialog, { title, body, label, isReady = true, needsReason, isDangerous, carryOut }) {
  const onsubmit = async (event) => {
    event.preventDefault();
    Object.assign(dialog, { isWorking: true, error: null });
    state.render();
    await carryOut().catch((error) => (dialog.error = error.message));
    dialog.isWorking = false;
    if (state.dialog === dialog && !dialog.error) closeDialog();
    else if (state.dialog !== dialog && dialog.error) notify(capital(dialog.error));
    state.onChange();
    state.render();
  };
  const oninput = changing((event) => (dialog.reason = event.target.value));
  const disabled = !isReady || dialog.isWorking || (needsReason && !dialog.reason.trim());
  return h(
    "form",
    { onsubmit },
    h("h2", { id: "dialog-title" }, title),
    h("div", body),
    h("label.field", `Reason, for the history${needsReason ? "" : " (optional)"}`,
      h("input", { name: "reason", value: dialog.reason, oninput, maxlength: 1000, autocomplete: "off", autofocus: true })),
    h("div", { role: "alert" }, dialog.error && h("p.error", prose(dialog.error))),
    h("footer", button(dialog.isWorking ? "Hide" : "Cancel", closeDialog),
      h("button.primary", { type: "submit", class: isDangerous && "danger", disabled }, dialog.isWorking ? "Working…" : label)),
  );
}

export function act(verb, which) {
  open((dialog) => confirmation(dialog, describeAct(dialog, verb, which)));
  const seen = changing((found) => (state.dialog.found = found));
  fetched.load((ask) => search(ask, { ...which, purpose: "count", most: 5 }, seen));
}

function describeAct(dialog, verb, which) {
  const { found } = dialog;
  const amount = found && `${found.next === null ? "" : "at least "}${counted(found.count, "message")}`;
  const columns = [["Time", "", (it) => time(it.time)], ["Notification", "", (it) => it.notification], ["Topic", "mono", (it) => it.topic], ["Seq", "number", (it) => it.seq]];
  const place = `in the ${which.queue} queue of ${state.view.agents.find((it) => it.file === which.agent)?.name}`;
  const more = found?.count > found?.messages.length ? ", beginning with these" : "";
  const onforce = changing((event) => (dialog.force = event.target.checked));
  return {
    title: found?.count ? `${verb} ${amount}?` : verb,
    body: [
      h("p", EFFECTS[verb][0]),
      fetched.error && h("p.error", prose(fetched.error)),
      found?.count
        ? [h("p.quiet", `This touches ${amount} ${place}${more}. Later ones are left alone.`), table(columns, found.messages)]
        : h("p.quiet", fetched.isBusy || !found ? "Counting…" : `There is no such message ${place} any more.`),
      dialog.mayForce && h("label.check", h("input", { type: "checkbox", checked: !!dialog.force, oninput: onforce }),
        "Abandon the session with the broker. Its other open exchanges are then in doubt."),
    ],
    label: verb,
    isReady: found?.count > 0,
    needsReason: verb !== "Retry",
    isDangerous: verb === "Skip" || verb === "Delete",
    carryOut: () => runJob(dialog, verb, { ...which, from: found.messages[0].position, until: found.until }),
  };
}

async function runJob(dialog, verb, which) {
  fetched.clear();
  const { job: id } = await ask("act", { ...which, verb, force: !!dialog.force, reason: dialog.reason });
  let job;
  do {
    await new Promise((resolve) => setTimeout(resolve, 200));
    job = (await ask("view", {})).agents.find((it) => it.file === which.agent)?.job;
    if (job?.id !== id) throw new Error("how it ended is not known here; see the history");
  } while (!job.done);
  const done = `${EFFECTS[verb][1]} ${counted(job.changed, "message")}.`;
  const left = [
    job.error && `${capital(job.error)}.`,
    job.refused && `Left alone: ${number(job.refused)}, because ${job.first_refusal[1]}.`,
    job.busy && `Left alone: ${number(job.busy)} that the broker may hold. Let the agent reach the broker and try again.`,
  ].filter(Boolean);
  dialog.mayForce = job.busy > 0;
  if (left.length) throw new Error([done, ...left].join(" "));
  notify(done);
}

const scope = (notification) => (notification ? `delivery of ${notification}` : "delivery");

export function pause({ name, file }) {
  const oninput = changing((event) => (state.dialog.only = event.target.value));
  open((dialog) => {
    const notification = dialog.only?.trim() || null;
    return confirmation(dialog, {
      title: `Pause ${scope(notification)} on ${name}?`,
      body: [
        h("p", "Events are still recorded. Their messages wait in the main queue until someone resumes delivery, across restarts too."),
        h("label.field", "Only this notification (optional)", h("input", { name: "notification", value: dialog.only ?? "", oninput })),
      ],
      label: "Pause",
      needsReason: true,
      carryOut: async () => {
        await ask("pause", { agent: file, notification, reason: dialog.reason });
        notify(`${capital(scope(notification))} is paused.`);
      },
    });
  });
}

export function resume({ name, file }, notification = null, new_stream = false) {
  open((dialog) =>
    confirmation(dialog, {
      title: `Resume ${scope(notification)} on ${name}?`,
      body: [
        h("p", notification ? "Its messages go on." : "Everything that is paused or suspended goes on, for every notification."),
        new_stream && h("p", "Each stream that a receipt has halted gets a new id, so its consumer takes all that is queued as new."),
      ],
      label: "Resume",
      needsReason: new_stream,
      isDangerous: new_stream,
      carryOut: async () => {
        await ask("resume", { agent: file, notification, new_stream, reason: dialog.reason });
        notify(`${capital(scope(notification))} is resumed.`);
      },
    }),
  );
}
