//! `sign` and `receive --verify`.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::certificates::Certificates;
use super::line::{Line, RECEIPTS, receive, subscribed, wait_for_lines};
use crate::support::Mosquitto;
use crate::support::mosquitto::Received;

fn keys() -> Certificates {
    let files = Certificates::new();
    for name in ["sign", "other"] {
        files.openssl(&format!("genpkey -algorithm ed25519 -out {name}.pem"));
        files.openssl(&format!("pkey -in {name}.pem -pubout -out {name}.pub"));
    }
    files
}

#[test]
fn what_the_agent_signs_is_verified_by_the_receiver_and_by_openssl() {
    let (files, broker) = (keys(), Mosquitto::start());
    let sign = format!("{RECEIPTS}\nsign.key_file = '{}'", files.path("sign.pem"));
    let line = Line::new(&broker.url(), &sign, "bundle = { max_messages = 2 }");
    let subscriber = broker.subscribe("parts");
    let (_receiver, _agent) = (line.receive(&["--verify", &files.path("sign.pub")]), line.agent.start());
    line.make(3);
    line.assert_stored(3);

    let Received { properties, payload, .. } = &subscriber.wait_for_received(1)[0];
    assert!(properties.contains("signature_type:Ed25519"), "{properties}");
    let signature = properties.split(' ').find_map(|property| property.strip_prefix("signature:")).unwrap();
    std::fs::write(files.path("payload"), payload).unwrap();
    std::fs::write(files.path("signature"), BASE64_STANDARD.decode(signature).unwrap()).unwrap();
    files.openssl("pkeyutl -verify -pubin -inkey sign.pub -rawin -in payload -sigfile signature");
}

#[test]
fn a_tampered_an_unsigned_and_a_wrongly_signed_message_are_left_out() {
    let (files, broker) = (keys(), Mosquitto::start());
    let output = broker.path("out.jsonl");
    let receiver = subscribed(receive(&broker.url(), "#", &output).args(["--verify", &files.path("sign.pub")]));
    let envelope = |n: u128| format!(r#"{{"uuid":"{}","data":{n}}}"#, uuid::Uuid::from_u128(n));
    let send = |topic, sent, signed, key| {
        std::fs::write(files.path("payload"), envelope(signed)).unwrap();
        files.openssl(&format!("pkeyutl -sign -inkey {key}.pem -rawin -in payload -out signature"));
        let signature = BASE64_STANDARD.encode(std::fs::read(files.path("signature")).unwrap());
        broker.publish(topic, &envelope(sent), &["-D", "publish", "user-property", "signature", &signature]);
    };
    send("tampered", 1, 2, "sign");
    send("foreign", 3, 3, "other");
    broker.publish("unsigned", &envelope(4), &[]);
    send("good", 5, 5, "sign");
    assert_eq!(wait_for_lines(&output, 1)[0]["data"], 5);
    receiver.wait_for_log("tampered is left out: its signature does not match the key");
    receiver.wait_for_log("foreign is left out: its signature does not match the key");
    receiver.wait_for_log("unsigned is left out: it is not signed");
}
