//! TLS to the server, verified as the URL asks.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    StreamOwned,
};

use super::address::{Address, TlsMode};
use super::socket::{Socket, Stream};
use crate::error::{Error, Result};
use crate::sys::poll::{self, Interest};

type Failure = Box<dyn std::error::Error>;

impl Address {
    pub(super) fn encrypt(&self, socket: Socket) -> Result<Socket> {
        self.start_tls(socket).map_err(|error| {
            Error::new(format!("TLS failed: {error}")).fix(
                "Use the host name that is on the server's certificate, \
                     and name its authority's file in the URL.",
            )
        })
    }

    fn start_tls(&self, socket: Socket) -> Result<Socket, Failure> {
        let session =
            ClientConnection::new(Arc::new(self.config()?), self.host.clone().try_into()?)?;
        let timeout = socket.timeout;
        Ok(socket.wrap(|stream| handshake(session, stream, timeout))?)
    }

    fn config(&self) -> Result<ClientConfig, Failure> {
        let mut roots = RootCertStore::empty();
        if self.tls.mode >= TlsMode::VerifyCa {
            roots.add_parsable_certificates(match &self.tls.root {
                Some(path) => pem(path)?,
                None => rustls_native_certs::load_native_certs().certs,
            });
        }
        #[allow(deprecated, reason = "the other provider takes users minutes to build")]
        let provider = ring::default_provider();
        let verifier = Verifier {
            mode: self.tls.mode,
            roots,
            algorithms: provider.signature_verification_algorithms,
        };
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match (&self.tls.certificate, &self.tls.key) {
            (Some(certificate), Some(key)) => config
                .with_client_auth_cert(pem(certificate)?, pem::<PrivateKeyDer>(key)?.remove(0))?,
            _ => config.with_no_client_auth(),
        })
    }
}

fn handshake(
    mut session: ClientConnection,
    mut stream: Box<dyn Stream>,
    timeout: Option<Duration>,
) -> io::Result<Box<dyn Stream>> {
    while session.is_handshaking() {
        let Err(error) = session.complete_io(&mut stream) else {
            continue;
        };
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error);
        }
        if !poll::wait_for(
            stream.as_fd(),
            Interest {
                read: true,
                write: session.wants_write(),
            },
            timeout,
        ) {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    Ok(Box::new(Encrypted(StreamOwned::new(session, stream))))
}

/// Reads at least one certificate or key, from a file or from PEM text.
fn pem<T: PemObject>(source: &Path) -> Result<Vec<T>, Failure> {
    let (name, text) = match source.to_str().filter(|text| text.contains("-----BEGIN")) {
        Some(text) => ("the PEM text".into(), Ok(text.trim().into())),
        None => (source.to_string_lossy(), std::fs::read(source)),
    };
    let text: Vec<u8> = text.map_err(|error| format!("cannot read {name}: {error}"))?;
    let all = T::pem_slice_iter(&text)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|all| !all.is_empty());
    Ok(all
        .ok_or_else(|| format!("{name} is not the certificate or key that it should be, in PEM"))?)
}

struct Verifier {
    mode: TlsMode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Verifier")
    }
}

type Checked<T = HandshakeSignatureValid> = Result<T, rustls::Error>;

impl Verifier {
    /// A signature by an unchecked certificate proves nothing, and checking it would refuse X.509
    /// version 1.
    fn when_verifying(&self, check: impl FnOnce() -> Checked) -> Checked {
        if self.mode >= TlsMode::VerifyCa {
            check()
        } else {
            Ok(HandshakeSignatureValid::assertion())
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        if self.mode >= TlsMode::VerifyCa {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            if self.mode == TlsMode::VerifyHost {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Checked {
        self.when_verifying(|| verify_tls12_signature(message, own, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Checked {
        self.when_verifying(|| verify_tls13_signature(message, own, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

struct Encrypted(StreamOwned<ClientConnection, Box<dyn Stream>>);

impl Read for Encrypted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Encrypted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl AsFd for Encrypted {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.sock.as_fd()
    }
}
