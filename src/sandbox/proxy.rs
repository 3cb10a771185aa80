//! The HTTP proxy through which commands reach package registries. It goes by the host's name alone,
//! and passes encrypted traffic on unread.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, HeaderValue, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tower_service::Service;

use super::blame::CommandRefusals;
use super::limits::{Network, SandboxLimits};
use crate::config::Env;
use crate::domain::Limit;

type ProxyResponse = Response<Either<Incoming, Full<Bytes>>>;
type Error = Box<dyn std::error::Error + Send + Sync>;

pub struct Proxy {
    address: SocketAddr,
    state: Arc<ProxyState>,
}

struct ProxyState {
    limits: Mutex<Arc<SandboxLimits>>,
    /// Of the commands that may be calling. A connection does not tell which one it is.
    callers: Mutex<Vec<Weak<CommandRefusals>>>,
    /// The user's own proxy, through which we go on.
    upstream: Matcher,
}

impl Proxy {
    pub fn start(env: &Env, limits: Arc<SandboxLimits>) -> io::Result<Self> {
        let variable = |name: &str| env.text(name).or(env.text(&name.to_uppercase())).unwrap_or_default();
        let upstream = Matcher::builder()
            .all(variable("all_proxy"))
            .http(variable("http_proxy"))
            .https(variable("https_proxy"))
            .no(variable("no_proxy"))
            .build_lossy();
        let state = Arc::new(ProxyState { limits: Mutex::new(limits), callers: Mutex::default(), upstream });
        let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_nonblocking(true)?;
        let proxy = Self { address: socket.local_addr()?, state: state.clone() };
        // A large download must not hold up the thread that keeps the turn's deadlines.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().spawn(move || runtime.block_on(accept(socket, state)))?;
        Ok(proxy)
    }

    pub fn serve(&self, limits: Arc<SandboxLimits>, refusals: &Arc<CommandRefusals>) -> SocketAddr {
        *self.state.limits.lock().unwrap() = limits;
        let mut callers = self.state.callers.lock().unwrap();
        callers.retain(|caller| caller.strong_count() > 0);
        callers.push(Arc::downgrade(refusals));
        self.address
    }
}

async fn accept(socket: std::net::TcpListener, state: Arc<ProxyState>) -> io::Result<()> {
    let socket = TcpListener::from_std(socket)?;
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            // Out of descriptors, most likely, and some will be closed soon.
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let state = state.clone();
        let service = service_fn(move |request| answer(request, state.clone()));
        let connection =
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        tokio::spawn(connection.with_upgrades());
    }
}

async fn answer(request: Request<Incoming>, state: Arc<ProxyState>) -> Result<ProxyResponse, Infallible> {
    let is_tunnel = request.method() == Method::CONNECT;
    let Some(host) = request.uri().host().filter(|_| is_tunnel || request.uri().scheme_str() == Some("http"))
    else {
        return Ok(plain(StatusCode::BAD_REQUEST, "This is the proxy of Understudy's sandbox.".to_owned()));
    };
    let port = request.uri().port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
    let place = format!("{host}:{port}");
    if !state.allows(host, port) {
        let limit = Limit::Host { host: place };
        for caller in state.callers.lock().unwrap().iter().filter_map(Weak::upgrade) {
            caller.add(limit.clone());
        }
        return Ok(plain(StatusCode::FORBIDDEN, format!("In the sandbox this command may not {limit}.")));
    }
    let passed =
        if is_tunnel { tunnel(request, &place, &state).await } else { forward(request, &state).await };
    Ok(passed
        .unwrap_or_else(|error| plain(StatusCode::BAD_GATEWAY, format!("Cannot reach {place}: {error}."))))
}

impl ProxyState {
    fn allows(&self, host: &str, port: u16) -> bool {
        let limits = self.limits.lock().unwrap().clone();
        let Network::Proxied { hosts, .. } = &limits.network else { return false };
        // Some tools send even their requests for loopback here.
        let ip = if host == "localhost" {
            Ok(Ipv4Addr::LOCALHOST.into())
        } else {
            host.trim_matches(['[', ']']).parse()
        };
        hosts.covers(host, port) || ip.is_ok_and(|ip| limits.may_connect(SocketAddr::new(ip, port)).is_ok())
    }
}

async fn tunnel(request: Request<Incoming>, place: &str, state: &ProxyState) -> Result<ProxyResponse, Error> {
    let target: Uri = format!("https://{place}").parse()?;
    let server = match state.upstream.intercept(&target) {
        Some(upstream) => {
            let mut tunnel = Tunnel::new(upstream.uri().clone(), connector());
            if let Some(credentials) = upstream.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            tunnel.call(target).await?
        }
        None => connector().call(target).await?,
    };
    tokio::spawn(async move {
        let client = hyper::upgrade::on(request).await.map_err(io::Error::other)?;
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut server.into_inner()).await
    });
    Ok(Response::new(Either::Right(Full::default())))
}

async fn forward(mut request: Request<Incoming>, state: &ProxyState) -> Result<ProxyResponse, Error> {
    let target = request.uri().clone();
    let upstream = state.upstream.intercept(&target);
    let headers = request.headers_mut();
    headers.remove("proxy-connection");
    headers.remove(PROXY_AUTHORIZATION);
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    // A shared server would take another name in this header for another site.
    let authority = target.authority().ok_or("it has no host")?.as_str();
    let host_and_port = authority.rsplit('@').next().unwrap_or_default();
    headers.insert(hyper::header::HOST, host_and_port.parse()?);
    let server = match upstream {
        Some(upstream) => {
            headers
                .extend(upstream.basic_auth().map(|credentials| (PROXY_AUTHORIZATION, credentials.clone())));
            connector().call(upstream.uri().clone()).await?
        }
        None => {
            *request.uri_mut() = target.path_and_query().map_or("/", |path| path.as_str()).parse()?;
            connector().call(target).await?
        }
    };
    let (mut sender, connection) = hyper::client::conn::http1::handshake(server).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?.map(Either::Left))
}

fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(std::time::Duration::from_secs(30)));
    connector
}

fn plain(status: StatusCode, text: String) -> ProxyResponse {
    let mut reply = Response::new(Either::Right(Full::from(text + "\n")));
    *reply.status_mut() = status;
    reply
}
