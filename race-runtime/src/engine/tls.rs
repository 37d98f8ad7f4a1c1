//! TLS to the server, verified as the URL asks.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme, StreamOwned};

use super::address::{Address, TlsMode};
use super::socket::{Socket, Stream, ready};
use crate::error::{Error, Result};

type Failure = Box<dyn std::error::Error>;

impl Address {
    pub(super) fn encrypt(&self, socket: Socket) -> Result<Socket> {
        let handshake = || -> Result<Socket, Failure> {
            let mut session = ClientConnection::new(Arc::new(self.config()?), self.host.clone().try_into()?)?;
            let patience = socket.patience;
            Ok(socket.wrap(|mut stream| {
                while session.is_handshaking() {
                    match session.complete_io(&mut stream) {
                        Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                        Err(_) if !ready([stream.as_fd()], session.wants_write(), patience) => {
                            return Err(io::ErrorKind::TimedOut.into());
                        }
                        _ => {}
                    }
                }
                Ok(Box::new(Encrypted(StreamOwned::new(session, stream))))
            })?)
        };
        handshake().map_err(|error| {
            Error::new(format!("TLS failed: {error}"))
                .fix("Use the host name that is on the server's certificate, and name its authority's file in the URL.")
        })
    }

    fn config(&self) -> Result<ClientConfig, Failure> {
        let certificates = |path: &std::path::Path| {
            let all = CertificateDer::pem_file_iter(path).and_then(|all| all.collect::<Result<Vec<_>, _>>());
            all.map_err(|error| format!("{}: {error}", path.display()))
        };
        let mut roots = RootCertStore::empty();
        if self.tls.mode >= TlsMode::VerifyCa {
            roots.add_parsable_certificates(match &self.tls.root {
                Some(path) => certificates(path)?,
                None => rustls_native_certs::load_native_certs().certs,
            });
        }
        #[allow(deprecated, reason = "the other provider takes users minutes to build")]
        let provider = ring::default_provider();
        let verifier = Verifier { mode: self.tls.mode, roots, algorithms: provider.signature_verification_algorithms };
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match (&self.tls.certificate, &self.tls.key) {
            (Some(certificate), Some(key)) => {
                config.with_client_auth_cert(certificates(certificate)?, PrivateKeyDer::from_pem_file(key)?)?
            }
            _ => config.with_no_client_auth(),
        })
    }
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
            verify_server_cert_signed_by_trust_anchor(&own, &self.roots, chain, now, self.algorithms.all)?;
            if self.mode == TlsMode::VerifyHost {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], own: &CertificateDer, signed: &DigitallySignedStruct) -> Checked {
        verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(&self, message: &[u8], own: &CertificateDer, signed: &DigitallySignedStruct) -> Checked {
        verify_tls13_signature(message, own, signed, &self.algorithms)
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
