//! A connection whose buffers are bounded. Hyper grows them by itself, and waits for a reader for ever.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};

use super::Share;
use crate::limits::client_time;

/// What hyper starts each connection with.
const FIRST_BUFFER: usize = 8 << 10;

pub struct Bounded<S> {
    stream: S,
    /// The most that one read has been offered. More than that means that the buffer has grown.
    largest: usize,
    is_client: bool,
    backlog: Option<Backlog>,
}

/// Output that the peer has not kept up with.
struct Backlog {
    since: Instant,
    taken: usize,
    deadline: Pin<Box<Sleep>>,
}

impl<S> Bounded<S> {
    /// Only a client must keep pace, since a server has its request's own timeout.
    pub fn new(stream: S, is_client: bool) -> Self {
        Self { stream, largest: FIRST_BUFFER, is_client, backlog: None }
    }

    fn wrote(&mut self, context: &mut Context, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        match (&outcome, &mut self.backlog) {
            (Poll::Ready(Ok(count)), Some(backlog)) => backlog.taken += count,
            (Poll::Pending, backlog) if self.is_client => {
                let begin = || Backlog {
                    since: Instant::now(),
                    taken: 0,
                    deadline: Box::pin(tokio::time::sleep(client_time(0))),
                };
                let Backlog { since, taken, deadline } = backlog.get_or_insert_with(begin);
                deadline.as_mut().reset(*since + client_time(*taken));
                ready!(deadline.as_mut().poll(context));
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            _ => {}
        }
        outcome
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Bounded<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if buffer.remaining() > self.largest {
            self.largest = buffer.remaining();
            super::admit(Share::Buffer, 0).map_err(|full| io::Error::other(full.to_string()))?;
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Bounded<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.wrote(context, outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// Hyper flushes once it has written all that it had.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.backlog = None;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
