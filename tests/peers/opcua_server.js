// @ts-check
// A node-opcua server on loopback that tests give orders to, in the same way as to `opcua_server.py`.
//
// The one argument is a JSON object of options. Each line of standard input is a JSON array: the name of a
// method of `Plant`, and its arguments. Each is answered with a line `done NUMBER JSON`.
"use strict";

const path = require("node:path");
const readline = require("node:readline");
const ua = require("node-opcua");
const { OpaqueStructure } = require("node-opcua-extension-object");
const { EventFilterResult, StructureDefinition } = require("node-opcua-types");

const { AttributeIds, DataType, StatusCode, StatusCodes } = ua;

/** @typedef {{port: number, folder: string, fastest_publishing?: number}} Options */
/** @typedef {[name: string, type: "UInt32" | "Float"][]} Fields */

/** A structure that is already bytes. node-opcua copies a value by passing it to its own constructor. */
class Encoded extends OpaqueStructure {
  /** @param {{nodeId: ua.NodeId, buffer: Buffer}} original */
  constructor({ nodeId, buffer }) {
    super(nodeId, buffer);
  }
}

class Plant {
  /** @param {Options} options */
  constructor(options) {
    const manager = (/** @type {string} */ name) =>
      new ua.OPCUACertificateManager({ rootFolder: path.join(options.folder, name) });
    ua.Subscription.minimumPublishingInterval = options.fastest_publishing ?? 20;
    this.server = new ua.OPCUAServer({
      host: "127.0.0.1",
      hostname: "127.0.0.1",
      port: options.port,
      securityModes: [ua.MessageSecurityMode.None],
      securityPolicies: [ua.SecurityPolicy.None],
      serverCertificateManager: manager("pki"),
      userCertificateManager: manager("users"),
    });
    /** @type {Fields} */
    this.fields = [];
    this.scans = 0;
    this.refreshes = 0;
    /** How many connections were open when each session was taken up. */
    this.connections = [];
  }

  async start() {
    await this.server.initialize();
    this.space = this.server.engine.addressSpace;
    this.namespace = this.space.registerNamespace("urn:example:plant");
    this.space.installAlarmsAndConditionsService();
    this.space.rootFolder.objects.server.on("event", (event) => {
      this.refreshes += Number(event.eventType.value.value === ua.ObjectTypeIds.RefreshEndEventType);
    });
    this.server.on("request", (request) => {
      if (request.schema.name === "ActivateSessionRequest") this.connections.push(this.server.currentChannelCount);
    });
    await this.server.start();
  }

  /** @param {string} name */
  node(name) {
    return this.namespace.findNode(`s=${name}`);
  }

  // Orders.

  /**
   * The variable is in no folder, since node-opcua is slow to fill one.
   * @param {string} name @param {string} dataType @param {unknown} value
   */
  add(name, dataType, value) {
    this.namespace.addVariable({ nodeId: `s=${name}`, browseName: name, dataType });
    this.set({ [name]: value });
  }

  /** Writes the values together, with one timestamp. @param {Record<string, unknown>} values @param {string} [time] */
  set(values, time) {
    const when = time ? new Date(time) : new Date();
    for (const [name, value] of Object.entries(values)) {
      const node = this.node(name);
      node.setValueFromSource({ dataType: node.getBasicDataType(), value }, StatusCodes.Good, when);
    }
  }

  /** As a gateway does, gives each variable this value and a timestamp of its own. @param {Record<string, number>} lags */
  set_with_lags(value, lags) {
    for (const [name, lag] of Object.entries(lags)) {
      // The public setter would give both timestamps the same time.
      const times = { sourceTimestamp: new Date(Date.now() - lag), serverTimestamp: new Date() };
      this.node(name)._internal_set_dataValue(new ua.DataValue({ value: { dataType: "Int32", value }, ...times }));
    }
  }

  /** Gives a variable each value for so many milliseconds. @param {string} name @param {number[][]} steps */
  async play(name, steps) {
    for (const [value, milliseconds] of steps) {
      this.set({ [name]: value });
      await new Promise((resolve) => setTimeout(resolve, milliseconds));
    }
  }

  /** The next Read gets BadResourceUnavailable. */
  refuse_one_read() {
    this.server._on_ReadRequest = (message, channel) => {
      delete this.server._on_ReadRequest;
      const responseHeader = { serviceResult: StatusCodes.BadResourceUnavailable };
      channel.send_response("MSG", new ua.ServiceFault({ responseHeader }), message);
    };
  }

  /** @param {string} name */
  get(name) {
    return this.node(name).readValue().value.value;
  }

  /**
   * As a PLC's scan does, gives `v0`, `v1` and so on the next number, all at once. `slow` is a quarter of it.
   * @param {number} count @param {number} milliseconds
   */
  start_scanning(count, milliseconds) {
    const names = Array.from({ length: count }, (_, number) => `v${number}`);
    for (const name of [...names, "slow"]) this.add(name, "UInt32", 0);
    this.scanning = setInterval(() => {
      const values = Object.fromEntries(names.map((name) => [name, this.scans + 1]));
      if (++this.scans % 4 === 0) values.slow = this.scans / 4;
      this.set(values);
    }, milliseconds);
  }

  stop_scanning() {
    clearInterval(this.scanning);
    return this.scans;
  }

  /**
   * Gives the structure in `result` these fields and this value, as a download does. The ids stay the same.
   * @param {Fields} fields @param {Record<string, number>} value @param {boolean} flagged
   */
  define_result(fields, value, flagged) {
    if (!this.node("Result")) {
      const type = this.namespace.createDataType({
        nodeId: "s=Result",
        browseName: "Result",
        isAbstract: false,
        subtypeOf: "Structure",
      });
      const encoding = this.namespace.addObject({ nodeId: "s=Result.Binary", browseName: "Default Binary" });
      type.addReference({ referenceType: "HasEncoding", nodeId: encoding });
      const readAttribute = type.readAttribute.bind(type);
      type.readAttribute = (context, id, ...rest) =>
        id === AttributeIds.DataTypeDefinition ? this.definition() : readAttribute(context, id, ...rest);
      const organizedBy = this.space.rootFolder.objects;
      this.namespace.addVariable({ organizedBy, nodeId: "s=result", browseName: "result", dataType: "BaseDataType" });
    }
    this.fields = fields;
    this.set_result(value, flagged);
  }

  definition() {
    const fields = this.fields.map(([name, type]) => ({ name, dataType: ua.resolveNodeId(type), valueRank: -1 }));
    const value = new StructureDefinition({ defaultEncodingId: this.node("Result.Binary").nodeId, fields });
    return new ua.DataValue({ value: { dataType: DataType.ExtensionObject, value } });
  }

  /** `flagged` sets the StructureChanged bit. @param {Record<string, number>} values @param {boolean} [flagged] */
  set_result(values, flagged) {
    const body = Buffer.alloc(4 * this.fields.length);
    this.fields.forEach(([name, type], at) => body[`write${type}LE`](values[name], 4 * at));
    const value = new Encoded({ nodeId: this.node("Result.Binary").nodeId, buffer: body });
    const node = this.node("result");
    const statusCode = flagged ? StatusCode.makeStatusCode(StatusCodes.Good, "StructureChanged") : StatusCodes.Good;
    // Past node-opcua's own checks, which take no structure that it has no class for.
    node.$dataValue = new ua.DataValue({ sourceTimestamp: new Date(), statusCode });
    Object.assign(node.$dataValue.value, { dataType: DataType.ExtensionObject, value });
  }

  /** The next `count` Browse requests get BadResourceUnavailable. @param {number} count */
  refuse_browsing(count) {
    const { engine } = this.server;
    const refusal = () => new ua.BrowseResult({ statusCode: StatusCodes.BadResourceUnavailable });
    engine.browse = async (context, nodes) =>
      count-- > 0 ? nodes.map(refusal) : ua.ServerEngine.prototype.browse.call(engine, context, nodes);
  }

  /** Grants no longer queues, for values or events. @param {number} most */
  cap_queues(most) {
    this.intercept((request) => {
      request.requestedParameters.queueSize = Math.min(request.requestedParameters.queueSize, most);
    });
  }

  /**
   * As open62541 does, refuses a whole event filter over one field that no event type has, and says which.
   * With more than `most` fields it does not say which.
   * @param {number} most
   */
  check_event_fields(most) {
    const known = (/** @type {ua.SimpleAttributeOperand} */ { browsePath }) =>
      browsePath.length === 1 && browsePath[0].namespaceIndex === (/^Torque/.test(browsePath[0].name) ? this.namespace.index : 0) &&
      /^(Torque\d*|EventId|EventType|Time|Message)$/.test(browsePath[0].name);
    this.intercept((request) => {
      const clauses = request.requestedParameters.filter?.selectClauses ?? [];
      const statusCode = StatusCodes.BadEventFilterInvalid;
      if (clauses.length > most) return { statusCode };
      if (clauses.every(known)) return undefined;
      const selectClauseResults = clauses.map((it) => (known(it) ? StatusCodes.Good : StatusCodes.BadNodeIdUnknown));
      return { statusCode, filterResult: new EventFilterResult({ selectClauseResults }) };
    });
  }

  /** `look` sees each request for a monitored item first, and may return a refusal. @param {Function} look */
  intercept(look) {
    const create = ua.Subscription.prototype.preCreateMonitoredItem;
    ua.Subscription.prototype.preCreateMonitoredItem = function (space, timestamps, request) {
      const refusal = look(request);
      return refusal
        ? { createResult: new ua.MonitoredItemCreateResult(refusal), monitoredItemCreateRequest: request }
        : create.call(this, space, timestamps, request);
    };
  }

  /** For each torque, an event of the type `Tightened`. @param {number[]} torques */
  raise_events(torques) {
    let type = this.node("Tightened");
    if (!type) {
      type = this.namespace.addEventType({ nodeId: "s=Tightened", browseName: "Tightened", isAbstract: false });
      this.namespace.addVariable({ propertyOf: type, browseName: "Torque", dataType: "Double", modellingRule: "Mandatory" });
    }
    for (const value of torques) {
      const message = { dataType: DataType.LocalizedText, value: { text: "tightened" } };
      this.space.rootFolder.objects.server.raiseEvent(type, { torque: { dataType: DataType.Double, value }, message });
    }
  }

  /** Raises an alarm, or ends it. @param {string} name @param {boolean} active */
  set_alarm(name, active) {
    const source =
      this.node("Press") ??
      this.namespace.addObject({ nodeId: "s=Press", browseName: "Press", eventSourceOf: this.space.rootFolder.objects.server });
    const alarm =
      this.node(name) ??
      this.namespace.instantiateCondition("AcknowledgeableConditionType", {
        nodeId: `s=${name}`,
        browseName: name,
        conditionSource: source,
        componentOf: source,
      });
    alarm.raiseNewCondition({ message: `${name} ${active ? "on" : "off"}`, retain: active, severity: 500 });
  }

  facts() {
    return { subscriptions: this.server.engine.currentSubscriptionCount, refreshes: this.refreshes, connections: this.connections };
  }
}

async function main() {
  const plant = new Plant(JSON.parse(process.argv[2]));
  await plant.start();
  console.log("ready");
  let number = 0;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, ...values] = JSON.parse(line);
    let answer = "failed";
    try {
      answer = JSON.stringify((await plant[name](...values)) ?? null);
    } finally {
      console.log("done", String(++number), answer);
    }
  }
  process.exit(0);
}

main();
