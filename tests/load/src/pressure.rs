//! The memory run. Crowds of bad requests and replies, each far larger than the sidecar's memory limit,
//! must be refused in words while one polite client's calls all succeed and the peak stays under the limit.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::rig::client::{Client, Era};
use crate::rig::http::{Connection, chunk};
use crate::rig::process::{free_address, proxy_command};
use crate::rig::proxy::{Program, Proxy, Resources, remote, stdio};
use crate::rig::server::{self, lines, nested};
use crate::rig::timing::Ask;
use crate::rig::{field, side_by_side, until};

/// This many messages of the largest size are three times the limit.
const CROWD: usize = 24;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    program: Program,
    /// The memory limit. The largest message is an eighth of it, as with the defaults
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    limit: usize,
}

/// Words from each reply that is right for a case.
const TOO_LARGE: &str = "--max-message-bytes";
const TOO_DEEP: &str = "--max-nesting";
const NO_ROOM: &str = "--max-memory-bytes";
const TIMED_OUT: &str = "did not answer within";
const TOO_SLOW: &str = "too slowly";
const RESULT: &str = "\"result\"";
const CLOSED: &str = "the connection was closed";

type Act<'a> = &'a (dyn Fn(&mut Client) -> Result<String> + Sync);

pub fn run(options: &Options) -> Result<()> {
    let (largest, addresses) = ((options.limit << 20) / 8, [free_address()?, free_address()?]);
    let _servers = [server::start(addresses[0], false, None)?, server::start(addresses[1], true, None)?];
    let [plain, events] = addresses.map(|address| remote(&format!("http://{address}/mcp"), Era::Legacy));
    let mut resources = Resources::local().server("polite", plain.clone());
    for (name, mut spec) in
        [("json", plain), ("events", events), ("stdio", stdio(&server::Options::default().words()?))]
    {
        resources = resources.server(name, spec.clone());
        spec["timeouts"] = json!({"request": "1s"});
        resources = resources.server(&format!("hasty-{name}"), spec);
    }
    let allow = json!({"server": "*", "tools": ["*"], "when": "!has(args.text) || size(args.text) > 0"});
    let sidecar = Proxy::start(
        proxy_command(&options.program.sidecar, false)
            .args([format!("--max-memory-bytes={}", options.limit << 20), format!("--max-message-bytes={largest}")]),
        &resources.policy("p", json!({"allow": [allow]})).sidecar_bundle(None)?,
    )?;
    let settled = || {
        let rested =
            || Ok(sidecar.metric("toolward_upstream_up")? == 7.0 && sidecar.metric("toolward_calls_in_flight")? == 0.0);
        until("the sidecar to settle", rested)
    };
    // Some replies must have the first of the `right` words, and it returns how many do.
    let case = |title: &str, crowd: usize, right: &[&str], act: Act| -> Result<usize> {
        settled()?;
        let (began, replies, polite) = beside_a_polite_client(&sidecar, crowd, act).context(title.to_owned())?;
        let mut tally = BTreeMap::<_, usize>::new();
        for reply in &replies {
            let Some(words) = right.iter().find(|words| reply.contains(**words)) else { bail!("{title}: {reply}") };
            *tally.entry(*words).or_default() += 1;
        }
        // The program's own pages are shared, and the kernel drops them before it kills anything.
        let peak = sidecar.process.mebibytes("VmHWM")? - sidecar.process.mebibytes("RssFile")?;
        let took = began.elapsed().as_secs_f64();
        println!("{title}: {tally:?} in {took:.1} s, beside {polite} polite calls; peak so far {peak:.0} MiB");
        ensure!(peak < options.limit as f64, "{title}: the peak is over the limit");
        tally.get(right[0]).copied().with_context(|| format!("{title}: no reply says {:?}", right[0]))
    };
    let (fitting, too_many) = (largest - 1000, largest + 1);
    let (text, deep) = (format!(r#""text":"{}""#, lines(fitting)), format!(r#""a":{}"#, nested(fitting)));
    let call =
        |client: &mut Client, tool: &str, arguments: &str| reply(client.send_apart(&client.call(tool, arguments)));
    let announce = |client: &Client, bytes: usize| {
        client.send_apart(&client.head("POST", &format!("content-length: {bytes}\r\n")))
    };

    case("oversized requests", CROWD, &[TOO_LARGE], &|client| reply(announce(client, too_many)))?;
    case("nested requests", 6, &[TOO_DEEP, NO_ROOM], &|client| call(client, "json__t0", &deep))?;
    case("endless requests", CROWD, &[TOO_LARGE, NO_ROOM], &|client| {
        let connection = client.send_apart(&client.head("POST", "transfer-encoding: chunked\r\n"))?;
        feed(connection, &chunk(&lines(64 << 10)), Duration::ZERO)
    })?;
    case("slow requests", CROWD, &[TOO_SLOW, NO_ROOM], &|client| {
        feed(announce(client, fitting)?, " ", Duration::from_millis(100))
    })?;
    case("the largest requests, to a silent server", CROWD, &[TIMED_OUT, NO_ROOM], &|client| {
        call(client, "hasty-json__silent", &text)
    })?;
    case("headers that never end", 1, &[CLOSED], &|client| {
        let head = format!("POST /mcp HTTP/1.1\r\nlong: {}", "x".repeat(120 << 10));
        let all: Vec<_> = (0..options.limit * 16).map(|_| client.send_apart(&head)).collect();
        reply(all.into_iter().next_back().context("no connection")?)
    })?;
    for server in ["json", "events", "stdio"] {
        // One process answers one call at a time.
        let crowd = if server == "stdio" { 1 } else { CROWD };
        let answer =
            |tool: String, bytes: usize| move |client: &mut Client| call(client, &tool, &format!(r#""bytes":{bytes}"#));
        let (title, tool) =
            (|what: &str| format!("{what} replies, as {server}"), |name: &str| format!("{server}__{name}"));
        let most = case(&title("the largest"), crowd, &[RESULT, NO_ROOM], &answer(tool("large"), fitting))?;
        ensure!(most > crowd / 3, "only {most} of the largest replies took their turn");
        case(&title("oversized"), crowd.min(2), &[TOO_LARGE], &answer(tool("large"), too_many))?;
        case(&title("nested"), crowd.min(6), &[TOO_DEEP, NO_ROOM], &answer(tool("deep"), fitting))?;
        case(&title("endless"), crowd, &[TOO_LARGE, NO_ROOM], &answer(tool("endless"), 0))?;
        case(&title("slow"), crowd, &[TIMED_OUT], &answer(format!("hasty-{}", tool("slow")), 0))?;
    }
    case("results and logs that nobody reads", 1, &[CLOSED], &|client| {
        let large = client.call("json__large", &format!(r#""bytes":{fitting}"#));
        let requests =
            [large.as_str(); CROWD].map(str::to_owned).into_iter().chain([client.call("events__chatty", "")]);
        let mut all = requests.map(|request| client.send_apart(&request)).collect::<Result<Vec<_>, _>>()?;
        let used = || sidecar.metric("toolward_memory_used_bytes");
        until("results to pile up", || Ok(used()? > 2.0 * largest as f64))?;
        until("the sidecar to give up on its readers", || Ok(used()? < largest as f64))?;
        let cut = all.iter_mut().any(|connection| connection.read().is_err());
        Ok(if cut { CLOSED } else { "every reply was whole" }.into())
    })?;
    case("afterwards, the largest request and reply at once", 1, &[RESULT], &|client| {
        call(client, "polite__large", &format!(r#""bytes":{fitting},{text}"#))
    })?;
    Ok(())
}

/// Returns when it began, the start of each reply, and how many calls the polite client made meanwhile.
fn beside_a_polite_client(sidecar: &Proxy, crowd: usize, act: Act) -> Result<(Instant, Vec<String>, usize)> {
    let (began, over) = (Instant::now(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let polite = scope.spawn(|| -> Result<usize> {
            let mut calls = 0;
            while calls == 0 || !over.load(Ordering::SeqCst) {
                calls += Ask::Call("polite__t0").repeat(&mut Client::connect(sidecar.address, Era::Legacy)?, 2)?.len();
                std::thread::sleep(Duration::from_millis(20));
            }
            Ok(calls)
        });
        let replies = side_by_side(crowd, |_| act(&mut Client::connect(sidecar.address, Era::Legacy)?));
        over.store(true, Ordering::SeqCst);
        Ok((began, replies?, polite.join().expect("a thread panicked").context("the polite client failed")?))
    })
}

/// The start of the reply, or [`CLOSED`].
fn reply(connection: std::io::Result<Connection>) -> Result<String> {
    match connection.and_then(|mut connection| connection.read().map(|()| connection.body)) {
        Ok(body) if body.contains("\"error\":") => Ok(field(&body.replace("\\\"", "'"), "message").into()),
        Ok(body) => Ok(format!("{body:.100}")),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => bail!("no reply"),
        Err(_) => Ok(CLOSED.into()),
    }
}

/// Sends `piece` again and again until there is a reply.
fn feed(connection: Connection, piece: &str, pause: Duration) -> Result<String> {
    let (began, mut writer) = (Instant::now(), Connection::new(connection.stream().try_clone()?)?);
    let answered = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !answered.load(Ordering::SeqCst)
                && began.elapsed() < crate::rig::PATIENCE
                && writer.write(piece).is_ok()
            {
                std::thread::sleep(pause);
            }
        });
        let _ = connection.stream().peek(&mut [0]);
        answered.store(true, Ordering::SeqCst);
        reply(Ok(connection))
    })
}
