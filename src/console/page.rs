//! The page's files, which are built into the binary.

use axum::Router;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 12] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/actions.js", SCRIPT, include_str!("page/actions.js")),
    ("/agent.js", SCRIPT, include_str!("page/agent.js")),
    ("/app.js", SCRIPT, include_str!("page/app.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/lists.js", SCRIPT, include_str!("page/lists.js")),
    ("/messages.js", SCRIPT, include_str!("page/messages.js")),
    ("/state.js", SCRIPT, include_str!("page/state.js")),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(move || async move { ([("content-type", kind)], text) }))
    })
}
